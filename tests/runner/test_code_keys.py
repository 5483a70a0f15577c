"""Which edits to a user's code change its key."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from oodpaper.runner.code_keys import code_key
from oodpaper.system.user_code import find, packed

MAIN = """
import functools, threading, types
import numpy as np
import torch
import blocks

WIDTH, TABLE, LOCK = 1, np.array([2.0]), threading.Lock()
NAMES = {"three", "other"}

class Base(torch.nn.Module):
    depth = 4
    @property
    def gain(self): return 5
    @staticmethod
    def fixed(): return 6
    @torch.no_grad()
    def decorated(self): return 7

class Net(Base):
    def __init__(self): super().__init__()

@functools.cache
def cached(): return 8

FIXED, NORM = types.MappingProxyType({"a": 14}), torch.linalg.norm

@torch.jit.script
def scripted(x): return x + 15

def closed(value): return lambda: value

def build(classes, rate=9):
    "Words."
    import late
    from package import part
    FIXED, NORM, scripted, part
    with LOCK:
        return Net, WIDTH, TABLE, NAMES, [cached() for _ in "x"], inner, blocks.SIZE, late.SIZE

inner = closed(torch.tensor(10))
inner.scale = 16
thing = functools.partial(build, rate=11), torch.nn.CrossEntropyLoss(label_smoothing=0.5)
"""
FILES = {"mine": MAIN, "blocks": "SIZE = 12\nUNUSED = 0", "late": "SIZE = 13"}
FILES |= {"package/part": "SIZE = 17"}
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    (tmp_path / "package").mkdir()

    def write(old="", new=""):
        monkeypatch.delitem(sys.modules, "package", raising=False)
        for name, text in FILES.items():
            monkeypatch.delitem(sys.modules, name.replace("/", "."), raising=False)
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        return find(f"{tmp_path}/mine.py:thing")

    return write


@pytest.mark.parametrize(
    "old",
    ["= 1", "2.0", "three", "= 4", "n 5", "n 6", "n 7", "n 8", "=9", ".5"]
    + [str(number) for number in range(10, 18)],
)
def test_each_value_that_the_code_can_reach_counts(load, old):
    assert code_key(load()) == code_key(load()) != code_key(load(old, f"{old}1"))


def test_a_tensor_counts_by_its_values_whatever_its_strides():
    table = torch.arange(6.0).view(2, 3)
    assert code_key(table[:1, 1]) == code_key(torch.ones(1)) != code_key(table[:1, 2])


def test_compiled_functions_whose_names_start_alike_differ(load):
    assert code_key(load()) != code_key(load("linalg.norm", "linalg.vector_norm"))


@pytest.mark.parametrize("old", ["Words", "UNUSED"])
def test_a_docstring_and_the_rest_of_a_module_do_not_count(load, old):
    assert code_key(load()) == code_key(load(old, f"{old}1"))


def test_another_process_gets_the_same_key_and_the_code_as_it_was_sent(load, tmp_path):
    key = code_key(load())
    portable = load("FIXED, NORM, scripted, part\n    with LOCK", "if True")[0]
    (tmp_path / "sent").write_bytes(packed(portable)[1])
    load()
    program = f"""import pathlib, pickle
from oodpaper.system.user_code import find
from oodpaper.runner.code_keys import code_key
pathlib.Path("blocks.py").write_text("SIZE = 99")
print(pickle.loads(pathlib.Path("sent").read_bytes())(2)[-2])
pathlib.Path("blocks.py").write_text({FILES["blocks"]!r})
print(code_key(find("mine.py:thing")))"""
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    said = subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, env=env)
    assert said.decode().split() == ["12", key]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="keys hash the compiled code")
def test_keys_are_those_that_release_2_gave_to_users_stored_runs(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    cases = find(f"{Path(__file__).with_name('keyed_code.py')}:CASES")
    assert {name: code_key(value) for name, value in cases.items()} == {
        "a detector": "8abd869a20",
        "a function that reads the profiles": "0f65dfba37",
        "a profile's architecture": "032cce0530",
    }
