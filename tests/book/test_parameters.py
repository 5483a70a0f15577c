import json

import jupytext
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oodpaper.book.notebooks import notebooks_of
from oodpaper.book.parameters import declared_in, split_assignments, understood
from oodpaper.system.checks import check_numbers
from tests.tiny_study import ROOT

DECLARED = declared_in(
    "seeds = None  # one network for each\n"
    "epochs = 8  # the length, in passes ε\n"
    "epsilon = 0.0\n"
    "augment = True\n"
    "datasets = None\n"
)


def read(text):
    return understood(split_assignments(text), DECLARED)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("", {}),
        ("epsilon=0.05 seeds=[0,1]", {"epsilon": 0.05, "seeds": [0, 1]}),
        ("seeds = [0, 1], epochs = 3", {"seeds": [0, 1], "epochs": 3}),
        ("seeds=0,1", {"seeds": [0, 1]}),
        ("epsilon=1e-3", {"epsilon": 0.001}),
        ("augment=false", {"augment": False}),
        ("datasets=[cifar10, svhn]", {"datasets": ["cifar10", "svhn"]}),
        ("datasets=['cifar10']", {"datasets": ["cifar10"]}),
    ],
)
def test_values_are_read_as_meant(text, meant):
    assert read(text) == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epohcs=1", "Did you mean epochs\\? This notebook has: seeds, epochs"),
        ("epochs=1.5", "epochs must be a whole number"),
        ("epochs=true", "epochs must be a whole number"),
        ("epsilon=small", "epsilon must be a number"),
        ("augment=0", "augment must be true or false"),
        ("epochs=1 epochs=2", "given twice"),
        ("epochs 1", "name=value"),
    ],
)
def test_mistakes_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 10**6)), st.floats(0, 1e6))
def test_any_list_and_number_survive_typing(seeds, epsilon):
    typed = f"seeds={json.dumps(seeds)} epsilon={epsilon}"
    assert read(typed) == {"seeds": seeds, "epsilon": epsilon}


def test_a_list_of_numbers_has_each_once():
    assert check_numbers("epsilons", [0.1, 0, 0.1], [], zero_allowed=True) == [0, 0.1]
    assert check_numbers("epsilons", None, (1, 2)) == [1, 2]
    for wrong in ([], 0.1, ["a"], [True]):
        with pytest.raises(ValueError, match="epsilons must be a (list|number)"):
            check_numbers("epsilons", wrong, [])


def test_every_notebook_is_in_the_book_and_explains_and_checks_its_parameters():
    notebooks = notebooks_of(ROOT)
    assert {n.path for n in notebooks} == set((ROOT / "notebooks").glob("*.py"))
    for notebook in notebooks:
        assert all(meaning for _, meaning in notebook.parameters.values()), notebook.name
        assert "check_parameters(globals())" in notebook.path.read_text(), notebook.name


def test_every_notebook_names_its_kernel_for_papermill_and_jupyterlab():
    unnamed = [
        n.name for n in notebooks_of(ROOT) if "kernelspec" not in jupytext.read(n.path).metadata
    ]
    assert unnamed == []
