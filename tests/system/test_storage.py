import errno

import pytest

from oodpaper.system.storage import DamagedFileError, atomic_write, read_versioned_json, write_json


def test_a_full_disk_names_the_file_and_keeps_the_old_content(tmp_path):
    path = tmp_path / "kept.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="cannot write .*kept.txt: No space"), atomic_write(path) as f:
        f.write(b"half of the new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write_json(tmp_path / "run.json", {"format": 2})
    assert read_versioned_json(tmp_path / "run.json", 2, "") == {"format": 2}
    with pytest.raises(DamagedFileError, match="format 2.*Upgrade"):
        read_versioned_json(tmp_path / "run.json", 1, "")
