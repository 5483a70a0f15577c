"""Nothing is lost to a second command, a concurrent one or a kill."""

import argparse
import itertools
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from oodpaper.cli.outputs import OutputFile, OutputFolder
from oodpaper.cli.short_paths import ShortPaths
from oodpaper.system.storage import write_bytes

OLD = dict.fromkeys(["report.html", "tuning.csv", "detectors/a.safetensors"], "old")
NEW = dict.fromkeys(["report.html", "metrics.csv", "detectors/b.safetensors"], "new")
MINE = dict.fromkeys(["notes.csv", "detectors/mine.safetensors"], "mine")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(files, folder):
    for name, text in files.items():
        write_bytes(Path(folder, name), text.encode())


def compare(files, folder="out", replace=False, meanwhile=lambda: None):
    with OutputFolder(Path(folder), replace).writing() as draft:
        put(files, draft)
        meanwhile()


def held(folder):
    files = (f for f in Path(folder).rglob("*") if f.is_file() and f.name != ".written.json")
    return {str(file.relative_to(folder)): file.read_text() for file in files}


@pytest.mark.parametrize("mine", [{}, MINE], ids=["alone", "beside the user's files"])
def test_a_kill_at_any_rename_mixes_nothing_and_the_next_run_cleans_up(mine, monkeypatch):
    compare(OLD, "live/out")
    put(mine, "live/out")
    rename, moments = os.rename, itertools.count()

    def note_what_a_kill_would_leave(*paths):
        shutil.copytree("live", f"killed-{next(moments)}")
        rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", note_what_a_kill_would_leave)
        compare(NEW, "live/out")
    assert next(moments) >= 3
    for root in [*Path().glob("killed-*"), Path("live")]:
        left = {name: text for name, text in held(root / "out").items() if name not in mine}
        assert len(set(left.values())) <= 1
        assert left in (OLD, NEW, {}) or (mine and "report.html" not in left)
        compare({"report.html": "third"}, root / "out")
        assert held(root / "out") == {"report.html": "third"} | mine
        kept = [held(folder) for folder in sorted(root.iterdir()) if folder.name != "out"]
        assert kept == ([OLD] if root.name == "killed-0" else [OLD, NEW])


def test_concurrent_comparisons_are_each_kept_whole():
    runs = [dict.fromkeys(NEW, text) for text in "abc"]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda run: compare(run, meanwhile=lambda: time.sleep(0.02)), runs))
    assert sorted(map(held, Path().iterdir()), key=lambda run: run["report.html"]) == runs


def test_the_working_directory_stays_where_it_is():
    put(MINE, ".")
    compare(OLD, ".")
    compare(NEW, ".")
    assert held(".") == MINE | NEW | {f"comparison.1/{name}": "old" for name in OLD}


def test_a_linked_folder_stays_linked_and_a_private_one_private():
    Path("real").mkdir(0o700)
    Path("out").symlink_to("real")
    compare(OLD)
    compare(NEW)
    assert Path("out").is_symlink() and (held("real.1"), held("real")) == (OLD, NEW)
    assert {Path(name).stat().st_mode & 0o777 for name in ("real", "real.1")} == {0o700}


def test_a_users_file_is_refused_early_or_kept_if_it_comes_late():
    compare(NEW, meanwhile=lambda: put({"metrics.csv": "mine"}, "out"))
    assert (held("out"), held("out.1")) == (NEW, {"metrics.csv": "mine"})
    with pytest.raises(ValueError, match="metrics.csv was not written by compare"):
        OutputFolder(Path("out.1"), False)

    output = OutputFile(Path("rows.csv"), ".csv", b"score", False)
    put({"rows.csv": "mine", "rows.1.csv": "mine too"}, "late")
    for file in Path("late").iterdir():
        file.rename(file.name)
    for content in (b"score", b"score"):
        output.write(content)
    found = {file.name: file.read_text() for file in Path().glob("*rows*")}
    assert found == {"rows.csv": "score", "rows.1.csv": "mine too", "rows.2.csv": "mine"}


def test_replace_deletes_only_a_comparison_even_one_of_the_last_release():
    put(OLD | MINE | {"../precious.txt": "mine"}, "out")
    listed = dict.fromkeys([*OLD, "../precious.txt"], "a hash")
    Path("out/.written.json").write_text(json.dumps({"format": 1, "files": listed}))
    compare(NEW, replace=True)
    assert held("out") == NEW | MINE and sorted(map(str, Path().iterdir())) == [
        "out",
        "precious.txt",
    ]


@pytest.mark.parametrize(
    "text, shown",
    [
        ("/srv/ann/test/owl/1.png", "test/owl/1.png"),
        ("9 images in /srv/ann/a/far and /srv/ann/b/far", "9 images in a/far and b/far"),
        ("Near,bank=/srv/ann/bank.npy", "Near,bank=bank.npy"),
        ("copy/srv/ann/test/1.png", "copy/srv/ann/test/1.png"),
        (f"({Path.home()}/lib.py)", "(~/lib.py)"),
    ],
)
def test_short_paths(text, shown):
    typed = [Path("/srv/ann", name) for name in ("test", "a/far", "b/far", "bank.npy")]
    assert ShortPaths(typed)(text) == shown


@pytest.mark.parametrize("folder", ["/srv/o'brien/my code", "/srv/ann,bo"])
def test_a_path_inside_a_word_is_shortened_whatever_its_characters(folder):
    word = f"{folder}/own.py:Near,bank='/srv/ann/bank.npy',k=3"
    shorten = ShortPaths.typed_in(argparse.Namespace(detectors=[word]))
    assert shorten(word) == "own.py:Near,bank='bank.npy',k=3"
