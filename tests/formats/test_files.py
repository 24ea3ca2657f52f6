import os
import re
import stat
from pathlib import Path

import pytest

from bsuite_zoo.formats import files

ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX files")


@posix
def test_the_file_is_synced_before_it_has_its_name_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a", []

    def fsync(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    files.write(path, b"new")
    assert synced == [(False, False), (True, True)]


@posix
def test_a_link_and_permissions_stay(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    files.write(link, b"new")
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", 0o640)


def test_no_other_source_writes_a_file():
    writes = re.compile(
        r"write_text|write_bytes|open\([^)]*\"[wxa]b?\"|savefig\((?!content|picture|self|fname)"
    )
    sources = [path for marker in ROOT.glob("*/py.typed") for path in marker.parent.rglob("*.py")]
    assert [p.name for p in sources if writes.search(p.read_text("utf-8"))] == ["files.py"]
