from contextlib import suppress

import pytest
import torch
from torch import backends

from oodpaper.system import nvidia
from oodpaper.system.devices import check_no_gpu_is_missed, choose_devices, full_precision, tried
from tests.fake_gpu import A100, V100, lose_the_kernels


@pytest.mark.parametrize(
    ("card", "cuda", "remedy"),
    [
        (V100, "13.0", "whl/cu126"),
        ("GTX 1080, 535.1, Default, 6.1", None, "whl/cu126"),
        ("A100, 550.54.15, Default, 8.0", "13.0", "whl/cu126"),
        (A100, None, "whl/cu130"),
        ("RTX 5090, 580.1, Default, 12.0", "12.6", "whl/cu130"),
        ("RTX 5090, 570.1, Default, 12.0", "13.0", "driver 580"),
        ("Tesla T4, 470.1, Default", "13.0", "driver 525"),
        ("A100, 580.1, [N/A], [N/A]", "13.0", "CUDA_VISIBLE_DEVICES"),
        (V100, "12.6", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_remedy_follows_the_card_the_driver_and_the_build(machine, card, cuda, remedy):
    machine(card, cuda=cuda)
    assert remedy in nvidia.remedy()


def test_a_card_without_kernels_is_listed_untouched_and_refused_when_tried(machine, monkeypatch):
    machine(V100, 16, 16)
    lose_the_kernels(monkeypatch)
    assert choose_devices("cuda:0,cuda:1") == choose_devices()
    with pytest.raises(ValueError, match="(?s)no kernel image.*cu126"):
        tried(choose_devices()[1])


@pytest.mark.parametrize("choice", [("OODPAPER_DEVICE", "cpu"), ("CUDA_VISIBLE_DEVICES", "")])
def test_a_missed_card_is_named_unless_the_user_chose_the_cpu(machine, monkeypatch, choice):
    machine(V100)
    with pytest.raises(ValueError, match="cu126"):
        check_no_gpu_is_missed(refuse=True)
    with pytest.warns(UserWarning, match="cu126"):
        check_no_gpu_is_missed(refuse=False)
    monkeypatch.setenv(*choice)
    check_no_gpu_is_missed(refuse=True)


OPERATIONS = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul]
OPERATIONS += [backends.mkldnn.conv]


def switches():
    old = {}
    with suppress(RuntimeError):
        old["cudnn"] = backends.cudnn.allow_tf32
    with suppress(RuntimeError):
        old["matmul"] = torch.get_float32_matmul_precision()
    return old, [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture
def default_switches_afterwards():
    yield
    backends.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")
    backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"
    backends.mkldnn.conv.fp32_precision = "none"


@pytest.mark.parametrize(
    "users",
    [
        "pass",
        "backends.cudnn.allow_tf32 = False",
        "backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
        "backends.cuda.matmul.fp32_precision = 'tf32'",
        "backends.cudnn.rnn.fp32_precision = 'ieee'",
        "backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "backends.mkldnn.conv.fp32_precision = 'bf16'",
    ],
)
def test_full_precision_has_no_tf32_and_gives_the_switches_back(users, default_switches_afterwards):
    exec(users)
    before = switches()
    with full_precision():
        old, new = switches()
        assert not {"tf32", "bf16"} & set(new)
        assert old.keys() >= before[0].keys()
    assert switches() == before


def test_cudnn_flags_work_in_full_precision_and_after_it():
    with full_precision(), backends.cudnn.flags(enabled=True):
        pass
    with backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert backends.cudnn.conv.fp32_precision != "tf32"
