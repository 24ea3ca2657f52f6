"""Each option of a sweep, declared once, for flags, a study's keys, keywords and help."""

import dataclasses
import inspect
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from ...checks import kinds
from ...checks.kinds import COUNT, FLAG, NON_NEGATIVE, POSITIVE, SEED, SIZE, TEXT, Kind
from ...checks.names import explain_unknown
from ...formats import paths
from ...formats.log_rows import STEPS, Budget
from ...formats.study_files import AGENTS, EITHER, ENVIRONMENTS, TOP

Settings = Mapping[str, Any]
Path = str | os.PathLike[str]

MAX_RUNS = 100_000
_IDS = "Ids (catch/0), ranges (catch/0-5), experiments, tags, quick, SWEEP or EXTRA"
_PERTURBATIONS = "noise=0.1, distractors=4, rotate or rescale"


def _is_one(thing: Any) -> bool:
    return isinstance(thing, (str, os.PathLike)) or callable(thing) or hasattr(thing, "step")


def recordable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns them with Python's numbers for NumPy's. Refuses any that a record could not hold."""
    for key, value in settings.items():
        if " at 0x" in repr(value):
            raise ValueError(
                f"{key} cannot be recorded, as it has no stable text: {value!r}. Pass numbers "
                "or names, and build such objects inside the factory."
            )
    return {key: x.item() if isinstance(x, np.generic) else x for key, x in settings.items()}


def axis(values: Iterable[Any]) -> list[Any]:
    return [] if isinstance(values, str) else [*itertools.islice(values, MAX_RUNS + 1)]


def points(fixed: Mapping[str, Any], grid: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    if both := [name for name in fixed if name in grid]:
        raise ValueError(f"{both[0]} is both set to one value and in the grid.")
    for values in itertools.product(*grid.values()):
        yield {**fixed, **dict(zip(grid, values, strict=True))}


def _up_to_1000(least: int) -> Kind:
    return Kind(
        f"a whole number from {least} to 1,000", COUNT.convert, lambda n: least <= n <= 1000
    )


def _is_shard(text: str) -> bool:
    match = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)
    return bool(match and int(match[1]) < int(match[2]))


NAMES = Kind(
    "names, files, classes or functions",
    lambda x: x if _is_one(x) else list(x),
    lambda x: _is_one(x) or (bool(x) and all(map(_is_one, x))),
)
SETTINGS = Kind("a table such as { name = 0.1 }", lambda x: {**x}, lambda _: True)
GRID = Kind(
    "a table of lists, with one or more values for each name",
    lambda x: {name: axis(values) for name, values in {**x}.items()},
    lambda x: all(x.values()),
)
CHANGES = Kind('such as "noise=0.1"', lambda x: x, lambda x: isinstance(x, Iterable))
PATH = Kind("a path", os.fspath, lambda _: True)
_SEEDS = COUNT._replace(expected="how many there are, such as 5")
_SHARD = Kind("i/n, with i from 0 to n - 1", str, _is_shard)
_KEEP = kinds.choice("policy", "all", "none")
_BACKEND = kinds.choice("auto", "compiled", "dm_env")
_OBJECTIVE = kinds.choice("score", "estimate")
_PIXELS = kinds.choice("unsigned", "int8")
_CALLBACK = Kind("a function of a row", lambda x: x, callable)


class Option(NamedTuple):
    kind: Kind
    help: str
    default: Any = None
    table: str | None = None  # Of a study, in which it may stand. So it may at the top.
    flag: str | None = ""  # If that is not its name. None is for Python alone.


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, name, _ALL[name].kind.check(name, value))

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: keywords[name] for name in names if keywords.get(name) is not None})


def _option(
    table: str | None, kind: Kind, meaning: str, default: Any = None, flag: str | None = ""
) -> Any:
    option = Option(kind, meaning, default, table, flag)
    return dataclasses.field(default=default, metadata={"option": option})


def _inherited(table: str | None, kind: Kind, meaning: str, default: Any) -> Any:
    """Declares one that stays None until it is known that no stored run has it."""
    return dataclasses.field(default=None, metadata=_option(table, kind, meaning, default).metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs(_Options):
    """What a run stores beside its log, which none of these changes."""

    keep: str = _option(TOP, _KEEP, "Of a trained agent: policy, all or none.", "policy")
    diagnostics: bool = _option(TOP, FLAG, "Also save losses, norms and statistics.", False)
    record_episodes: int = _option(ENVIRONMENTS, SIZE, "Also save so many of the last episodes.", 0)
    evaluate_every: int = _option(ENVIRONMENTS, SIZE, "Play greedily every N episodes or steps.", 0)
    tensorboard: bool = _option(TOP, FLAG, "Also write returns and losses as they come.", False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(Outputs):
    """What to run. It multiplies out into a `RunConfig` for each run."""

    bsuite_id: Any = _inherited(ENVIRONMENTS, NAMES, f"{_IDS}, joined by commas.", "catch/0")
    env: Any = _option(ENVIRONMENTS, NAMES, f"In place of an id: {paths.FORMS}.")
    env_set: Settings | None = _option(ENVIRONMENTS, SETTINGS, "The environment's settings.")
    env_grid: Settings | None = _option(ENVIRONMENTS, GRID, "The environment's settings to try.")
    agent: Any = _inherited(AGENTS, NAMES, "From `bsuite-zoo list`, my.py or module:name.", "dqn")
    hyperparameters: Settings | None = _option(AGENTS, SETTINGS, "Hyperparameters.", flag="set")
    grid: Settings | None = _option(AGENTS, GRID, "Hyperparameters to try.")
    perturb: Any = _option(AGENTS, CHANGES, f"Change what the agent sees: {_PERTURBATIONS}.")
    backend: str = _option(AGENTS, _BACKEND, "dm_env, or compiled, as auto is if it can.", "auto")
    seed: int | None = _inherited(TOP, SEED, "Fixes both agent and environment.", 0)
    seeds: int = _option(TOP, _SEEDS, "How many seeds, counting up from the first.", 1)
    num_episodes: int | None = _option(ENVIRONMENTS, COUNT, "By default, the experiment's length.")
    num_steps: int | None = _option(ENVIRONMENTS, STEPS, "A budget such as 1e6, in its place.")
    max_episode_steps: int | None = _option(ENVIRONMENTS, COUNT, "With env: cut episodes off here.")
    num_envs: int | None = _option(EITHER, COUNT, "With env: how many run at once. Usually 1.")
    stop_when_solved: bool | None = _inherited(
        ENVIRONMENTS, FLAG, "End a deep_sea run once its score is decided.", False
    )
    mnist_dir: Path | None = _option(TOP, PATH, "By default $BSUITE_ZOO_MNIST_DIR, or a download.")
    mnist_pixels: str | None = _inherited(TOP, _PIXELS, "Or int8, as bsuite reads it.", "unsigned")
    save_path: Path | None = _option(TOP, PATH, "By default, runs/AGENT or runs/sweep.")

    def __post_init__(self) -> None:
        super().__post_init__()
        Budget.of(self.num_episodes, self.num_steps)
        SEED.check("The last seed", self.all_seeds[-1])
        if self.env is not None and self.bsuite_id is not None:
            raise ValueError("--env stands in for --bsuite_id. Drop one of the two.")
        if self.record_episodes and self.stop_when_solved:
            raise ValueError(
                "With stop_when_solved nobody knows which episodes are the last. Drop it, or drop "
                "record_episodes."
            )

    @property
    def all_seeds(self) -> range:
        return range(self.seed or 0, (self.seed or 0) + self.seeds)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources(_Options):
    """How to run it. On a CPU, only `vmap` can change a log."""

    workers: int | None = _option(None, COUNT, "Processes. By default, one for each core.")
    scheduler: str | None = _option(None, TEXT, "The address of a Dask scheduler to run on.")
    shard: str | None = _option(None, _SHARD, "i/n: do part i of n, counting from 0.")
    vmap: bool | None = _option(None, FLAG, "Batch runs. By default, only on an accelerator.")
    memory_gb: float | None = _option(None, POSITIVE, "The memory budget of a batch.")
    checkpoint_seconds: float = _option(None, NON_NEGATIVE, "Training between checkpoints.", 30)
    overwrite: bool = _option(None, FLAG, "Redo runs in place of resuming.", False)
    dry_run: bool = _option(None, FLAG, "List the work, and do none of it.", False)
    progress: bool = _option(None, FLAG, "False prints nothing.", True, flag=None)
    callback: Any = _option(None, _CALLBACK, "Gets each row. True ends that run.", flag=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and self.scheduler:
            raise ValueError("A scheduler brings its own workers: drop workers or scheduler.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Searching(_Options):
    """What `tune` takes besides."""

    trials: int = _option(None, _up_to_1000(1), "How many settings to try.", 40)
    at_once: int = _option(None, _up_to_1000(1), "How many of them run side by side.", 8)
    objective: str | None = _inherited(
        None, _OBJECTIVE, "Or estimate: that of a whole sweep, on ids of its choice.", "score"
    )
    prune: bool | None = _inherited(None, FLAG, "Give up on trials that start badly.", True)
    held_out: int = _option(None, _up_to_1000(2), "New seeds on which the winner is tested.", 5)


def _of(*classes: Any) -> dict[str, Option]:
    fields = (field for cls in classes for field in dataclasses.fields(cls))
    return {
        x.name: x.metadata["option"] for x in sorted(fields, key=lambda x: hasattr(Outputs, x.name))
    }


OPTIONS = _of(Request, Resources)  # Those of `run`.
_ALL = OPTIONS | _of(Searching)
FLAGS = {x.flag or name: name for name, x in OPTIONS.items() if x.flag is not None}
# Those that name one run, those of `evaluate` and `watch`, of `tune` and of `estimate`.
OF_ONE_RUN = (
    "hyperparameters",
    "env_set",
    "perturb",
    "seed",
    "backend",
    "num_envs",
    "mnist_dir",
    "mnist_pixels",
)
OF_PLAYING = {
    "bsuite_id": "Only the runs of these ids, or of this environment.",
    "agent": "The files of your agents, if they have moved since they were trained.",
    "seed": "Fixes the episodes.",
} | {
    name: OPTIONS[name].help
    for name in ("env", "env_set", "perturb", "max_episode_steps", "mnist_dir")
}
OF_TUNING = (
    *(*OF_ONE_RUN, "seeds", "num_episodes", "num_steps", "max_episode_steps", "save_path"),
    *("workers", "scheduler", "overwrite", "progress", *_of(Searching)),
)
OF_ESTIMATE = (
    *("hyperparameters", "perturb", "seed", "backend", "mnist_dir", "mnist_pixels", "save_path"),
    *("stop_when_solved", "keep", "workers", "scheduler", "overwrite", "progress"),
)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def declared(names: Collection[str]) -> dict[str, Option]:
    """`names` may map each to a meaning of its own, with which it has no default."""
    if names is OPTIONS or not isinstance(names, Mapping):
        return {name: x for name, x in _ALL.items() if name in names}
    return {name: OPTIONS[name]._replace(help=text, default=None) for name, text in names.items()}


def as_keywords(names: Collection[str] = OPTIONS) -> Callable[[_Function], _Function]:
    """Returns a decorator that shows these options in a function's signature and `help`."""

    def decorate(function: _Function) -> _Function:
        *own, _ = (signature := inspect.signature(function)).parameters.values()
        more = [name for name in _ALL if name in names and name not in signature.parameters]
        own += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in more
        ]
        function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        lines = (
            f"\n    {name}={x.default!r}: {x.help}"
            for name, x in declared(names).items()
            if name in more
        )
        function.__doc__ = f"{inspect.getdoc(function)}\n{''.join(lines)}"
        return function

    return decorate


def given(keywords: Mapping[str, Any], names: Collection[str] = OPTIONS) -> dict[str, Any]:
    if unknown := [name for name in keywords if name not in names]:
        raise ValueError(explain_unknown("keyword", unknown[0], names))
    return {name: x for name, x in keywords.items() if x is not None}
