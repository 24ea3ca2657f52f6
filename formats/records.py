"""The JSON record beside each log: the run's config, where it was made and how it ended."""

import ast
import contextlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from . import files, paths, revisions, run_config
from .log_rows import Budget
from .run_config import RunConfig
from .versions import Format

Record = dict[str, Any]

FORMAT = Format("run", 4)
BY_CALLBACK = "by the callback"  # One reason for `stopped_early`. The others are deep_sea's.
IGNORES_SEED = (
    "varies from one episode to the next, but not with the seed, so only each agent's first seed "
    "is scored. Give it a parameter `seed`, and draw whatever is random from that."
)
_FORMER_EPISODE_LIMIT = 100_000


class _Mnist(msgspec.Struct):
    pixels: str


class _Required(msgspec.Struct):
    """What a record must hold, beyond what makes a `RunConfig`."""

    status: str
    mnist: _Mnist | None
    num_episodes: int | None
    num_steps: int | None = None
    environment: str = ""

    def __post_init__(self) -> None:
        if self.num_episodes is None and self.num_steps is None:
            raise ValueError("it has no length")


def make(config: RunConfig, notes: Mapping[str, Any]) -> Record:
    return files.as_read_back(FORMAT.header | config.as_json() | dict(notes))


def notes_of(record: Record) -> dict[str, Any]:
    """Returns what it holds beside its config. A run keeps the revision with which it began."""
    left_out = *FORMAT.header, *run_config.fields_but("revision")
    return {"revision": 1} | {key: x for key, x in record.items() if key not in left_out}


def budget(record: Record) -> Budget:
    steps = record.get("num_steps")
    return Budget(steps=steps) if steps else Budget(record["num_episodes"])


def is_decided(record: Record) -> bool:
    """Says whether the run was stopped because its score was settled."""
    return record.get("stopped_early") not in (None, BY_CALLBACK)


def parse(path: Path, content: bytes) -> Record:
    record = FORMAT.read_json(content, path, RunConfig, _Required)
    record["hyperparameters"] = revisions.completed(record["agent"], record["hyperparameters"])
    if record["version"] < 4:
        settings = record.get("environment_settings", {})
        settings |= {name: _as_named(record["bsuite_id"], name, x) for name, x in settings.items()}
    return record


def config_of(record: Record, defaults: Mapping[str, Any] | None = None) -> RunConfig:
    """A hyperparameter that a record lacks could not be set then, so it had one of `defaults`."""
    values = {name: record[name] for name in run_config.FIELDS if name in record}
    settings = revisions.completed(record["agent"], record["hyperparameters"], revisions.YOUNGEST)
    values["hyperparameters"] = {**(defaults or {}), **settings}
    if record["version"] < 4:
        values |= _unstated(record, values)
    return RunConfig(**values)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Names each setting that is not the same there, in a file, as here."""
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    return [f"{key} is {a} there and {b} here" for key, (a, b) in pairs.items() if a != b]


class _AnyOf:
    """Equals each value that a record of an earlier version may have meant."""

    def __init__(self, text: Any, allows: Callable[[Any], bool]) -> None:
        self._text, self._allows = str(text), allows

    def __eq__(self, other: object) -> bool:
        return str(other) == self._text if isinstance(other, _AnyOf) else self._allows(other)

    def __repr__(self) -> str:
        return self._text


UNKNOWN: Any = _AnyOf("unknown", lambda _: True)


def _as_named(environment: str, name: str, value: Any) -> Any:
    """Up to version 3, only an environment's name tells which lists in a setting were tuples."""
    if isinstance(value, (list, dict)):
        text = re.split(rf"[(,]{re.escape(name)}=", environment)[-1]
        for bracket in re.finditer(r"[\])}]", text):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                typed = ast.literal_eval(text[: bracket.end()])
                if files.as_read_back(typed) == value:
                    return run_config.encoded({name: typed})[name]
    return value


def _unstated(record: Record, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a config that versions up to 3 leave open."""

    def of_any_type(value: Any) -> Any:
        if not isinstance(value, (list, dict, str)):
            return value
        return _AnyOf(
            run_config.shown(value), lambda x: x == value or run_config.untyped(x) == value
        )

    found: dict[str, Any] = {
        field: {name: of_any_type(x) for name, x in values.get(field, {}).items()}
        for field in ("hyperparameters", "environment_settings")
    }
    # The digests of files are as today's. Those of objects were of another kind, or absent.
    agent, environment = record["agent"], str(record.get("environment", record["bsuite_id"]))
    has_network = ":" in str(record["hyperparameters"].get("network"))
    if (
        agent.startswith("__main__:")
        or (":" in agent and "code" not in record)
        or (has_network and "." not in agent)
    ):
        found["code"] = UNKNOWN
    stored = record.get("environment_code")
    if environment.startswith(paths.GYM) or (stored and not re.search(r"\.py$|:", environment)):
        found["environment_code"] = UNKNOWN
    elif stored:  # It left out what the environment imports when it is made.
        found["environment_code"] = _AnyOf(stored, lambda x: str(x).partition("+")[0] == stored)
    if "max_episode_steps" not in record and "adaptations" not in record:
        found["max_episode_steps"] = _AnyOf(
            run_config.UNSET, lambda x: x in (run_config.UNSET, _FORMER_EPISODE_LIMIT)
        )
    return found
