"""How a `Model`'s function is called, and what follows an edit to a file that code reads."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision

import oodpaper as op
from oodpaper.runner.code_keys import code_key
from oodpaper.study import Model, paper
from oodpaper.system.user_code import find
from tests.tiny_study import TINY, modification_times, tiny_study


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("oodpaper.runner.timing._SECONDS", 0)


@pytest.mark.parametrize(
    "builder",
    [
        torchvision.models.shufflenet_v2_x0_5,
        timm.models.resnet.test_resnet,
        partial(timm.create_model, "test_resnet"),
    ],
)
def test_a_librarys_builder_starts_from_scratch(builder, monkeypatch):
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", None)
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    torch.manual_seed(0)
    theirs = builder(num_classes=5)
    torch.manual_seed(0)
    assert all(map(torch.equal, Model("R", builder).build(5).parameters(), theirs.parameters()))


def own_code(line):
    Path("code/tables").mkdir(parents=True, exist_ok=True)
    Path("code/mine.py").write_text(
        "import os, numpy as np, safetensors.numpy, timm\nfrom pathlib import Path\n"
        f"HERE = Path(__file__).parent\ndef thing(*given): return {line}"
    )
    return find("code/mine.py:thing")


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("np.load('a.npy')", "a.npy"),
        ("np.load(HERE / 'tables' / 'a.npy')", "code/tables/a.npy"),
        ("np.load(os.path.join(os.path.dirname(__file__), '..', 'a.npy'))", "a.npy"),
        ("safetensors.numpy.load_file(f'{HERE}/a.safetensors')", "code/a.safetensors"),
        ("[float(x) for x in open('code/tables/weights')]", "code/tables/weights"),
        ("timm.create_model('test_resnet', checkpoint_path='a.pt')", "a.pt"),
        ("given[0].from_pretrained('code/tables')", "code/tables/config.json"),
    ],
)
def test_a_file_that_the_code_names_counts_by_its_content(line, file):
    function, keys = own_code(line), []
    for content in "121":
        Path(file).write_text(content)
        keys.append([Model("m", function).key, Model("m", "test_resnet", loss=function).key])
    assert keys[0] == keys[2] and not {*keys[0]} & {*keys[1]}


@pytest.mark.parametrize(
    "line", ["np.save('a.npy', 1)", "print(1, file=open('a.npy', 'a'))", "(HERE, 'a.npy')"]
)
def test_code_that_reads_no_file_keeps_its_key(line):
    before = code_key(own_code(line))
    Path("a.npy").write_text("1")
    assert code_key(own_code(line)) == before and not before.files


class Signed(op.Detector):
    def score_outputs(self, batch):
        return float(np.load("sign.npy")) * batch.logits.amax(1)


def aurocs(study):
    own = paper.own(study.profile)["own"]
    return list(study.rows(replace(own, networks=study.profile.classifiers(["low"])))["auroc"])


def test_a_detectors_scores_follow_an_edit_to_its_file(tmp_path):
    profile = replace(TINY, detectors={"signed": Signed()})
    np.save("sign.npy", 1)
    first, written = aurocs(old := tiny_study(tmp_path, profile)), modification_times(tmp_path)
    assert aurocs(tiny_study(tmp_path, profile)) == first
    assert modification_times(tmp_path) == written
    np.save("sign.npy", -1)
    with pytest.raises(ValueError, match=r"sign.npy, which Signed\(\) reads, has changed"):
        aurocs(old)
    turned = aurocs(tiny_study(tmp_path, profile))
    assert turned == pytest.approx([100 - value for value in first]) != first


def test_a_file_whose_name_is_computed_is_refused_in_a_study_alone(tmp_path):
    def loss(logits, labels):
        weight = torch.tensor(np.load(f"weights-{logits.shape[1]}.npy"), dtype=torch.float32)
        return torch.nn.functional.cross_entropy(logits, labels, weight)

    np.save("weights-5.npy", np.ones(5))
    profile = replace(TINY, network=Model("net", TINY.network.build, loss=loss))
    with pytest.raises(ValueError, match="reads .*weights-5.npy in a way that cannot be foreseen"):
        tiny_study(tmp_path, profile).rows(paper.untuned(profile)["untuned"])
    assert float(loss(torch.zeros(1, 5), torch.tensor([0]))) == pytest.approx(np.log(5))


def test_a_model_whose_weights_were_replaced_is_refused():
    torch.save(timm.create_model("test_resnet").state_dict(), "start.pt")
    model = Model("tuned", "test_resnet", weights="start.pt")
    key = model.key
    torch.save(timm.create_model("test_resnet").state_dict(), "start.pt")
    with pytest.raises(ValueError, match="start.pt, which tuned reads, has changed"):
        model.build(5)
    assert replace(model).key != key
