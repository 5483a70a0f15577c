"""What answers a page whose parameters were changed, and the box that opens it."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from nbclient import NotebookClient
from sklearn.metrics import roc_auc_score

from oodpaper.book import Inquiry, what_if
from oodpaper.book.before import Before
from oodpaper.book.kernels import Kernel
from oodpaper.book.notebooks import notebooks_of
from oodpaper.book.pages import outputs_of, record_of
from oodpaper.study import PROFILES, Committed, Kept, Study, paper, profiles
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.finished import NotRunError
from tests.small_book import SmallBook
from tests.tiny_study import ROOT, TINY, weights_by_network


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("OODPAPER_RUNS", str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture
def one_kept(tmp_path, monkeypatch):
    """Whatever else the repository keeps, only the low-data CIFAR-10 network is there."""
    (folder,) = ROOT.glob("book/kept/cifar10-10pct-*")
    shutil.copytree(folder, tmp_path / "kept" / folder.name)
    monkeypatch.setattr("oodpaper.study.kept.kept_folder", lambda: tmp_path / "kept")


def odin(evidence):
    return evidence.rows.query("method == 'odin'")


def test_a_committed_value_comes_from_the_committed_rows(runs):
    ask = Inquiry(None, "runs")
    ours = ask(paper.untuned, temperature=10)
    assert (ours.origin, ours.results.profile.name) == ("the book's stored results", "deep")
    assert set(odin(ours)["temperature"]) == {10} and not ours.not_run and not ours.beside()
    before = Before(ask, None)(paper.untuned)
    assert set(odin(before)["temperature"]) == {1000}
    assert before.rows[["recipe", "data"]].equals(ours.rows[["recipe", "data"]])
    assert not runs.exists()


def test_another_value_comes_from_the_kept_networks_on_both_sides(runs, one_kept):
    ask = Inquiry(None, "runs")
    after = ask(paper.untuned, regime="low", temperature=50)
    before = Before(ask, None)(paper.untuned, regime="low")
    assert "on a sample of the images; not run: CIFAR-100 as ID and SVHN as ID" in after.extent
    kept = Kept()
    logits = [kept.outputs(kept.networks[0], name).logits for name in ("cifar10", "svhn")]
    for evidence, temperature in [(after, 50), (before, 1000)]:
        inside, outside = ((z.double() / temperature).softmax(1).amax(1).tolist() for z in logits)
        expected = roc_auc_score([1] * len(inside) + [0] * len(outside), inside + outside)
        found = odin(evidence).query("ood == 'svhn'")["auroc"].item()
        assert found == pytest.approx(100 * expected, abs=0.002)
    assert not runs.exists()


def test_the_kept_networks_answer_for_every_id_set_in_both_regimes(runs):
    ours = Inquiry(None, "runs")(paper.untuned, temperature=50)
    assert ours.origin == "the book's kept networks" and not ours.not_run
    assert len(odin(ours)) == 2 * 13 and not runs.exists()


@pytest.mark.parametrize(
    "asked", [{"regime": "low", "epsilon": 0.003}, {"regime": "full", "temperature": 50}]
)
def test_when_nothing_can_answer_the_message_lists_what_can(runs, one_kept, asked):
    listed = (
        "temperature = 1, 10, 100, 1000; epsilon = 0, 0.0005, 0.001, .*cifar10, low data, seed 1"
    )
    with pytest.raises(NotCommittedError, match=f"(?s){listed}"):
        Inquiry(None, "runs")(paper.untuned, **asked)
    assert not runs.exists()


def test_the_users_runs_come_first_only_on_real_images(runs, monkeypatch):
    Study(TINY).rows(*paper.untuned(TINY).values())
    assert Inquiry(None, "runs")(paper.untuned).origin == "the book's stored results"

    monkeypatch.setattr(profiles, "PAPER", TINY)  # whose images now count as the paper's
    monkeypatch.setitem(PROFILES, "cpu", replace(PROFILES["demo"].adjusted(epochs=2), name="cpu"))
    trained, ask = weights_by_network(runs), Inquiry(None, "runs")
    after = ask(paper.untuned, temperature=50)
    assert after.is_own and after.extent.endswith("1 seed; not run: Temple tiles as ID")
    before = Before(ask, None)(paper.untuned)
    assert before.rows["recipe"].equals(after.rows["recipe"])
    assert weights_by_network(runs) == trained
    with pytest.raises(NotRunError):
        Inquiry("cpu", "finished")(paper.tuning)


def test_only_the_changed_networks_are_trained(runs, capsys):
    small = {"seeds": [0], "datasets": ["digits04"]}
    ask = Inquiry(None, "runs", **small, fraction=0.05)
    assert set(ask(paper.untuned, regime="low").rows["fraction"]) == {0.05}
    assert "To train: digits04-5pct" in capsys.readouterr().err
    before = Before(ask, None)(paper.untuned, regime="low")
    assert set(before.rows["fraction"]) == {0.1} and isinstance(before.results, Committed)

    ask = Inquiry(None, "runs", seeds=[7], datasets=["digits04"], epochs=1)
    ask(paper.untuned, regime="low")
    with pytest.raises(NotCommittedError, match="your runs lack"):
        Before(ask, None)(paper.untuned, regime="low")
    assert len(weights_by_network(runs)) == 2


def test_a_seed_that_is_named_is_never_left_out():
    ours = Inquiry(None, "runs", seeds=[0, 2])(paper.full_results, "finetuned")
    assert set(ours.rows["seed"]) == {0, 2} and ours.on_benchmarks


def test_each_page_finds_its_own_code(monkeypatch):
    monkeypatch.setattr(what_if, "_as_committed", lambda path: path.read_text())
    for notebook in notebooks_of(ROOT):
        code = [cell.source for cell in notebook.read().cells if cell.cell_type == "code"]
        for caller in (cell for cell in code if "check_parameters(globals())" in cell):
            assert what_if._the_books_cells(caller, notebook.parameters) == code


PAGE = """# %% tags=["parameters"]
side = 2  # of a square

# %%
from oodpaper.book import answer, check_parameters

check_parameters(globals())

# %%
answer(f"The area is {side * side}.", None)
"""


@pytest.mark.book
@pytest.mark.parametrize("how", ["papermill", "saved by JupyterLab"])
def test_the_page_opens_with_each_answer_before_and_after(tmp_path, monkeypatch, how):
    monkeypatch.chdir(tmp_path)
    SmallBook(tmp_path).add("square", PAGE)
    notebook = notebooks_of(tmp_path)[-1]
    if how == "papermill":
        executed = notebook.execute({"side": 3})
    else:
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org"]
        for words in (["init"], ["add", "notebooks"], ["commit", "-m", "The book"]):
            subprocess.run([*git, *words], check=True, capture_output=True)
        notebook.path.write_text(PAGE.replace("side = 2", "side = 3"))
        executed = NotebookClient(notebook.read(), kernel_manager_class=Kernel).execute()
    box, answer = outputs_of(executed)
    assert record_of(answer)["text"] == "The area is 9."
    for part in ["`3` in place of `2`", "*Before.* The area is 4.", "*After.* The area is 9."]:
        assert part in box.data["text/markdown"]
