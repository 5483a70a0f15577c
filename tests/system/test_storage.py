import errno
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from oodpaper.system.storage import (
    DamagedFileError,
    atomic_folder,
    atomic_write,
    read_versioned_json,
    write_json,
)


def test_a_full_disk_names_the_file_and_keeps_the_old_content(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="cannot write .*kept.txt: No space"), atomic_write(path) as f:
        f.write(b"half of the new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_full_disk_stops_a_folders_copy_with_one_line(tmp_path, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in "ab":
        write_json(tmp_path / "rows" / name, 1)
    monkeypatch.setattr(shutil, "copyfile", no_space)
    one_line = r"^cannot write \S*rows: \[Errno 28\] No space left on device$"
    with pytest.raises(OSError, match=one_line), atomic_folder(tmp_path / "rows"):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "rows"]


def test_writers_of_one_folder_keep_each_others_files(tmp_path):
    def add(name):
        with atomic_folder(tmp_path / "rows") as draft:
            time.sleep(0.02)  # lets another in
            write_json(draft / name, 1)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, "abcd"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == [*"abcd", "rows"]


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write_json(tmp_path / "run.json", {"format": 2})
    assert read_versioned_json(tmp_path / "run.json", 2, "") == {"format": 2}
    with pytest.raises(DamagedFileError, match="format 2.*Upgrade"):
        read_versioned_json(tmp_path / "run.json", 1, "")
