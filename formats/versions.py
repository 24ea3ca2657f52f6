"""What a file says of its own format."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class DamagedError(ValueError):
    """The bytes are no file of this format, or no longer one."""


class Format(NamedTuple):
    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"bsuite-zoo {self.name}", "version": self.version}

    def check(self, content: object, what: object) -> None:
        """Refuses content without this header. `what` names it in the error."""
        found = content.get("format") if isinstance(content, Mapping) else None
        if not isinstance(content, Mapping) or found != self.header["format"]:
            raise DamagedError(f"its format is {found!r}")
        if "version" not in content:
            raise DamagedError("it lacks version")
        self.check_version(content["version"], what)

    def check_version(self, version: object, what: object) -> None:
        if version not in range(1, self.version + 1):
            raise ValueError(
                f"{what} has format version {version}, and this bsuite-zoo reads up to "
                f"{self.version}. Upgrade bsuite-zoo."
            )
