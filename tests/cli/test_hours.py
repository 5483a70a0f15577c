"""What `make all HOURS=` does, on a simulated machine five times slower than its estimate."""

from functools import partial

import pandas as pd
import pytest

from oodpaper.cli import book_time
from oodpaper.cli import study as commands
from oodpaper.cli.main import main
from oodpaper.runner import plan
from oodpaper.runner.budget import Budget
from oodpaper.runner.jobs import Job
from oodpaper.runner.work import Speed
from oodpaper.study import PROFILES, paper
from oodpaper.study.finished import FinishedRuns
from tests.small_book import HEAD, SmallBook
from tests.tiny_study import modification_times

SPEED = Speed(trained=1e-3, pairs=1e-3, passes=1e-4)
PARAMS = "seeds=[0,1] datasets=[digits04] epochs=2"
RUN = ["run", "--profile", "demo", "--params", PARAMS, "--experiments", "finetuned", "untuned"]
CHAPTER = """# %% tags=["answer"]
from oodpaper.book import Inquiry, answer
from oodpaper.study import paper

ours = Inquiry(profile, source)(paper.finetuning, "{}")
answer(f"Measured on seeds {{ours.rows['seed'].unique()}}.", ours)

# %%
from oodpaper.book import show_table

show_table(ours.rows[["auroc"]], "Table {}", "A caption.")
"""


@pytest.fixture
def book(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    book = SmallBook(tmp_path)
    book.write("book/_toc.yml", "format: jb-book\nroot: index\nchapters:\n")
    book.write("notebooks/index.py", "# %% [markdown]\n# # Index\n# See [a table](#table-2).\n")
    for number, name in enumerate(["untuned", "finetuned"], 1):
        book.add(name, f"{HEAD.format(title=name.title())}\n{CHAPTER.format(name, number)}")
    return book


@pytest.fixture
def clock(monkeypatch):
    now, perform = [0.0], Job.perform

    def slowly(job, *arguments):
        for work in perform(job, *arguments):
            now[0] += 5 * SPEED.seconds(work)
            yield work

    monkeypatch.setattr(Job, "perform", slowly)
    monkeypatch.setattr(plan, "speed_of", lambda *_: SPEED)
    monkeypatch.setattr(commands, "Budget", partial(Budget, clock=lambda: now[0]))
    monkeypatch.setattr(commands, "time_for_book", lambda allowed: 8.0)
    return now


def test_it_ends_on_time_with_a_book_and_the_next_call_completes_it(book, clock, monkeypatch):
    monkeypatch.setenv("OODPAPER_RUNS", str(book.root / "runs"))
    assert main([*RUN, "--hours", str(18 / 3600), "--leave-time-for-book"]) == 0
    assert 5 < clock[0] <= 18 - 8
    begun = sorted(path.name.rpartition("-")[0] for path in book.root.glob("runs/*"))
    profile = PROFILES["demo"].adjusted(seeds=[0, 1], datasets=["digits04"], epochs=2)
    assert {r.name for r in profile.adjusted(seeds=[0]).classifiers()} <= set(begun)
    assert len(begun) == len(list(book.root.glob("runs/*/run.json"))) < 8  # none is half done

    written = modification_times(book.root / "runs")
    assert main(["book", "--source", "finished", "--profile", "demo", "--params", PARAMS]) == 0
    assert modification_times(book.root / "runs") == written
    index, untuned, finetuned = (
        (book.site / f"{name}.html").read_text() for name in ("index", "untuned", "finetuned")
    )
    assert "Measured on seeds [0]." in untuned and "Not run." not in untuned
    assert "Not run." in finetuned and "NotRunError" not in finetuned
    assert "unfinished runs" in index and 'href="#table-2"' not in index

    assert main([*RUN, "--hours", "1", "--leave-time-for-book"]) == 0
    assert main([*RUN, "--runs", str(book.root / "unbroken")]) == 0
    named = paper.finetuning(profile)
    resumed, unbroken = (
        FinishedRuns(profile, runs=book.root / name).finished_rows(
            named["untuned"], named["finetuned"]
        )
        for name in ("runs", "unbroken")
    )
    assert len(resumed) == 2 * 2 * 3 * 5
    pd.testing.assert_frame_equal(resumed, unbroken)


@pytest.mark.parametrize(
    ("hours", "message"), [("0", "hours must be"), ("0.001", "leaves no time to train; allow")]
)
def test_too_little_time_is_refused_before_any_work(tmp_path, capsys, monkeypatch, hours, message):
    monkeypatch.setattr(book_time, "_probe", lambda: 0.01)
    assert main(["run", "--runs", str(tmp_path), "--hours", hours, "--leave-time-for-book"]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
