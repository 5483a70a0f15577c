"""Notebooks in a kernel of their own, as `make notebook` and plain papermill run them."""

import re
import signal
import subprocess
import sys

import nbformat
import pandas as pd
import psutil
import pytest
from nbclient import NotebookClient

from oodpaper.book import readme
from oodpaper.book.executed import execute_book, records, records_in
from oodpaper.book.kernels import Kernel
from oodpaper.book.notebooks import Notebook, tags
from oodpaper.book.pages import as_page, record_of
from oodpaper.cli.main import main
from tests.small_book import SmallBook
from tests.tiny_study import ROOT


def downloads(page):
    found = re.findall(r'href="(_downloads/[^"]*\.csv)"', page.read_text())
    return [pd.read_csv(page.parent / path) for path in found]


def test_a_notebook_trains_and_renders_its_page(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OODPAPER_RUNS", str(tmp_path / "runs"))
    parameters = "fraction=0.05 seeds=[7] datasets=[digits04] epochs=2"
    assert main(["notebook", "low_data", "--params", parameters, "--output", str(tmp_path)]) == 0

    said = capfd.readouterr().err
    order = ["To train: digits04-", "Estimated time", "Training and scoring"]
    assert sorted(order, key=said.index) == order
    page = tmp_path / "html" / "low_data.html"
    ours = next(rows for rows in downloads(page) if "seed" in rows).query("source != 'Published'")
    assert set(ours["seed"]) == {7} and set(ours["fraction"]) == {0.05, 1}
    assert set(ours["epochs"]) == {2} and set(ours["id"]) == {"digits04"}
    assert (tmp_path / "low_data.ipynb").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lowdata"], "there is no notebook 'lowdata'"),
        (["low_data", "fractoin=0.05"], "Did you mean fraction?"),
        (["low_data", "profile=cpu", "--profile", "demo"], "two profiles"),
    ],
)
def test_a_mistyped_command_keeps_the_last_page(arguments, message, tmp_path, capsys):
    (tmp_path / "low_data.ipynb").write_text("the last run")
    assert main(["notebook", *arguments, "--output", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "low_data.ipynb").read_text() == "the last run"


pytestmark = pytest.mark.book


@pytest.fixture
def book(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return SmallBook(tmp_path)


def answers(found):
    return [(r["page"], r["page_title"], r["text"]) for r in found if r["kind"] == "answer"]


def test_only_what_is_stale_is_executed(book, capsys, monkeypatch):
    def executed(**options):
        execute_book(workers=1, **options)
        return [line.split()[0] for line in capsys.readouterr().out.splitlines()]

    assert executed() == ["first", "second", "index"]
    assert executed() == []
    book.append("first", "# %%\nrecord('answer', text='edited')")
    assert executed() == ["first", "index"]
    assert "edited" in nbformat.writes(execute_book()["index"])

    book.append("first", "# a comment")
    assert executed(only=["second"]) == ["second"]
    assert executed() == ["first", "index"]

    book.write("book/results/rows.csv", "1")
    assert executed(readers=False) == ["first", "second"]
    book.write("package/module.py", "")
    monkeypatch.setattr("oodpaper.__file__", str(book.root / "package" / "__init__.py"))
    assert executed(readers=False) == ["first", "second"]


def test_pages_from_runs_follow_the_runs(book, monkeypatch):
    monkeypatch.setenv("OODPAPER_RUNS", str(book.root / "runs"))
    book.append("first", "# %%\nrecord('answer', text=open('runs/score').read())")
    for score in ("1", "2"):
        book.write("runs/score", score)
        assert ("first", "First", score) in answers(records("demo", "runs"))


def test_a_reader_alone_executes_the_others_with_its_own_parameters(book):
    execute_book("cpu")
    parameters = ["-p", "profile", "demo", "-p", "source", "committed"]
    done, output = papermill(book.root, *parameters, notebook=book.root / "notebooks" / "index.py")
    assert done.returncode == 0, done.stderr
    shown = output.read_text()
    assert "first on demo committed" in shown and "on cpu" not in shown
    assert answers(records("cpu", "committed")) == [
        ("first", "First", "first on cpu committed"),
        ("second", "Second", "second on cpu committed"),
    ]
    assert not list(book.root.glob("book/*.ipynb")) and not book.site.exists()


def test_a_reader_without_its_tag_is_refused(book):
    book.append("first", "# %%\nfrom oodpaper.book.executed import records\nrecords(None, source)")
    with pytest.raises(ValueError, match="first.py: .*reads-pages"):
        execute_book()


def test_no_state_passes_between_notebooks(book):
    for name in ("first", "second"):
        book.append(name, LEAKY)
    execute_book(workers=1, readers=False)


LEAKY = """# %%
import os, matplotlib.pyplot, torch
assert "leak" not in [*globals(), *os.environ, *vars(torch)]
assert matplotlib.rcParams["font.size"] != 99 and "inline" in matplotlib.get_backend()
leak = os.environ["leak"] = torch.leak = "yes"
matplotlib.rcParams["font.size"] = 99
"""


def test_a_kernel_that_dies_is_reported(book):
    book.append("first", "# %%\nimport os\nos._exit(1)")
    with pytest.raises(ValueError, match="first.py: its kernel died"):
        execute_book()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_kernel_ends_with_the_script_that_started_it(book, how):
    cell = "import os, sys, time; print(os.getpid(), file=sys.stderr, flush=True); time.sleep(600)"
    book.append("first", f"# %%\n{cell}")
    # A shell's background jobs inherit an ignored Ctrl-C, which a terminal's do not.
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    run = "from oodpaper.book.executed import execute_book; execute_book()"
    book.write("script.py", f"{heed}\n{run}")
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.PIPE) as script:
        kernel = psutil.Process(int(script.stderr.readline()))
        script.send_signal(how)
        script.communicate(timeout=60)  # the kernel holds the pipe open for as long as it lives
    assert psutil.wait_procs([kernel], timeout=60)[1] == [] or kernel.status() == "zombie"


def test_an_answer_opens_its_page_and_the_notebook_still_runs(book):
    notebook = Notebook(book.root / "notebooks" / "first.py")
    page = as_page(notebook, notebook.execute({}))
    nbformat.validate(page)
    answer, code = page.cells[1], next(cell for cell in page.cells if "answer" in tags(cell))
    assert record_of(answer.outputs[0])["kind"] == "answer" and "remove-input" in tags(answer)
    assert code.outputs == [] and "hide-input" in tags(code)
    assert [tags(cell) for cell in page.cells if "experiment" in tags(cell)] == [["experiment"]]

    again = NotebookClient(page, kernel_manager_class=Kernel).execute()
    assert len(answers(records_in({"first": again}))) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("# %%\n1 / 0", "ZeroDivisionError"),
        ("# %% [markdown]\n# [A](absent.ipynb)", "absent.ipynb"),
    ],
)
def test_a_failed_build_says_so_and_keeps_the_last_site(book, capsys, fault, message):
    book.write("book/_build/html/index.html", "an earlier build")
    book.append("first", fault)
    for _ in range(2):  # nothing that the first attempt keeps may hide the fault
        assert main(["book"]) == 1
        assert message in capsys.readouterr().err
    assert (book.site / "index.html").read_text() == "an earlier build"


def test_a_failed_run_keeps_the_last_page(book, capsys):
    last = ["reexecuted/first.ipynb", "reexecuted/html/first.html"]
    for path in last:
        book.write(path, "the last run")
    book.append("first", "# %%\nraise ValueError('an impossible value')")
    assert main(["notebook", "first"]) == 1
    assert "an impossible value" in capsys.readouterr().err
    assert [(book.root / path).read_text() for path in last] == ["the last run"] * 2


@pytest.mark.parametrize(
    "words",
    [
        "first --profile cpu seeds=[0] source=committed",
        "first seeds=[0] --profile cpu source=committed",
        "--profile cpu seeds=[0] first source=committed",
        "seeds=[0] source=committed first --profile cpu",
        "first --params seeds=[0] source = committed --profile cpu",
    ],
)
def test_the_words_of_the_command_come_in_any_order(book, monkeypatch, words):
    calls = []
    monkeypatch.setattr("oodpaper.book.build.build_page", lambda *a: calls.append(a) or book.site)
    assert main(["notebook", *words.split()]) == 0
    assert calls[0][1:3] == ("first", {"profile": "cpu", "seeds": "[0]", "source": "committed"})


def test_headline_copies_from_the_front_page(book, capsys):
    book.write("README.md", f"Before\n{readme.START}\nold\n{readme.END}\nAfter")
    assert main(["headline", "--profile", "cpu", "--output", "only.png"]) == 0
    assert "old" in (book.root / "README.md").read_text()
    assert main(["headline", "--profile", "cpu"]) == 0
    new = f"Before\n{readme.START}\n\nfirst on cpu committed\n\n{readme.END}\nAfter"
    assert (book.root / "README.md").read_text() == new
    for picture in ("only.png", "book/headline.png"):
        assert (book.root / picture).read_bytes().startswith(b"\x89PNG")
    assert "A claim [differs]" in capsys.readouterr().out


def papermill(tmp_path, *parameters, notebook=ROOT / "notebooks" / "toys.py"):
    source, output = tmp_path / "in.ipynb", tmp_path / "out.ipynb"
    nbformat.write(Notebook(notebook).read(), source)
    command = [sys.executable, "-m", "papermill", source, output, *parameters]
    return subprocess.run(command, capture_output=True, text=True), output


def test_plain_papermill_reads_a_list_as_a_list(tmp_path):
    done, output = papermill(tmp_path, "-p", "toy_1_ood", "[-6,-6]", "-p", "draws", "2")
    assert done.returncode == 0, done.stderr
    (claim,) = (r for r in records_in({"toys": nbformat.read(output, 4)}) if r["kind"] == "claim")
    assert claim["verdict"] != "reproduced"  # there the confidence does not fail


def test_plain_papermill_refuses_an_unknown_name(tmp_path):
    done, _ = papermill(tmp_path, "-p", "drwas", "2")
    assert done.returncode != 0 and "Did you mean draws?" in done.stderr


def test_the_whole_book_takes_parameters_and_a_profile_of_ones_own(book, monkeypatch, capsys):
    built = []
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr(
        "oodpaper.book.build.build_book", lambda root, done: built.append(done) or root
    )
    shown = "from oodpaper.study import open_results\np = open_results(profile).profile\n"
    shown += "print(p.name, p.seeds, p.batch_size, k)"
    book.add("third", f'# %% tags=["parameters"]\nprofile = None\nk = 1\n\n# %%\n{shown}\n')
    own = "from dataclasses import replace\nfrom oodpaper.study import PROFILES\n"
    for size in (5, 6):  # the edit is seen
        book.write("mine.py", f"{own}profile = replace(PROFILES['demo'], batch_size={size})")
        assert main(["book", "--profile", "mine.py:profile", "--params", "seeds=[4] k=3"]) == 0
        assert built[-1]["third"].cells[-1].outputs[0].text == f"mine (4,) {size} 3\n"
    assert main(["run", "--params", "seedz=[4]"]) == 1
    assert "Did you mean seeds?" in capsys.readouterr().err
