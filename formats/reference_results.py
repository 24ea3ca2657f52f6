"""An agent's reference results: its logs and records in one compressed file."""

import io
import json
import tarfile
from collections.abc import Mapping
from typing import Any

from .versions import Format

FORMAT = Format("reference", 2)
SUFFIX, ABOUT = ".tar.xz", "about.json"
MODES = "int8", "unsigned"  # The second has only the MNIST experiments.


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns what the file says about its runs, and their files by name."""
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        members = {m.name: file.read() for m in archive if (file := archive.extractfile(m))}
    return FORMAT.read_json(members.pop(ABOUT), "The file of reference results"), members


def pack(about: dict[str, Any], members: Mapping[str, bytes]) -> bytes:
    """The same members give the same bytes."""
    members = {**members, ABOUT: json.dumps(about | FORMAT.header, indent=1).encode()}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        for name in sorted(members):
            info = tarfile.TarInfo(name)
            info.size = len(members[name])
            archive.addfile(info, io.BytesIO(members[name]))
    return content.getvalue()
