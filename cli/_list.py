"""Show the agents and the experiments, or the details of those that you name."""

import shutil
import textwrap
from collections.abc import Collection, Iterable

from absl import flags

from . import _errors

OPERANDS = "[AGENT | EXPERIMENT | TAG | experiments]..."
_EXTRA = "extra"  # Stands for a tag of the experiments that are no part of bsuite.


def define_flags(values: flags.FlagValues) -> None:
    pass


def main(values: flags.FlagValues, *names: str) -> None:
    from bsuite import sweep

    from ..agents.runtime import registry
    from ..checks.names import nearest
    from ..environments import catalogue

    experiments, tags = catalogue.experiments(), {**sweep.TAGS, _EXTRA: catalogue.EXTRA}
    if not names:
        _overview(registry.AGENTS, experiments, tags)
    for name in map(str.lower, names):
        if name in registry.AGENTS:
            _agent(name)
        elif name in experiments:
            _experiments({name: experiments[name]}, tags)
            _settings(experiments[name])
        elif name in tags:
            _experiments({x: ids for x, ids in experiments.items() if ids[0] in tags[name]}, tags)
        elif name == "experiments":
            _experiments(experiments, tags)
        else:
            meant = nearest(name, [*registry.AGENTS, *experiments, *tags, "experiments"])
            _errors.refuse(f"{name!r} is no agent, experiment or tag. The nearest is {meant!r}.")


def _overview(agents: dict[str, str], experiments: Iterable[str], tags: Iterable[str]) -> None:
    from ..networks import kernel

    _table([(f"--agent={name}", summary) for name, summary in agents.items()])
    print()
    _table([("Experiments:", ", ".join(experiments)), ("Tags:", ", ".join(tags))])
    print()
    if kernel.in_use() != kernel.NONE:
        print(f"Kernel: {kernel.in_use()}. MLPs and Adam run in C++.")
    elif kernel.available():
        print("Kernel: none. MLPs and Adam run in plain JAX.")
    else:
        print("Kernel: none. For faster runs on a CPU, install again with a C++ compiler.")
    print("For details: `bsuite-zoo list dqn`, or catch, exploration or experiments.")


def _agent(name: str) -> None:
    from ..agents.runtime import registry

    algorithm = registry.find(name).Algorithm
    mark = " (privileged)" if algorithm.needs_simulator else ""
    print(f"--agent={name}{mark}: {registry.AGENTS[name]}")
    rows = [
        (key, str(field.default).strip("(,)").replace(" ", ""), field.meaning)
        for key, field in algorithm.declared().items()
    ]
    _table([("--set", "default", "meaning"), *rows] if rows else [("It has no hyperparameters.",)])


def _experiments(experiments: dict[str, list[str]], tags: dict[str, Collection[str]]) -> None:
    from ..environments import catalogue

    rows = [("--bsuite_id", "episodes", "tags")]
    for name, ids in experiments.items():
        own = ", ".join(tag for tag, tagged in tags.items() if ids[0] in tagged)
        rows.append((f"{name}/0-{len(ids) - 1}", f"{catalogue.EPISODES[ids[0]]:,}", own))
    _table(rows)


def _settings(ids: list[str]) -> None:
    """Leaves out `seed`, as a run's own takes its place."""
    from ..environments import catalogue

    rows = []
    for bsuite_id in ids:
        settings = catalogue.SETTINGS[bsuite_id].items()
        if listed := ", ".join(f"{key}={x:g}" for key, x in settings if key != "seed"):
            rows.append((bsuite_id, listed))
    if rows:
        print()
        _table(rows)


def _table(rows: Iterable[Collection[str]]) -> None:
    """Aligns the columns, and wraps the last one to the terminal's width."""
    rows = list(rows)
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    room = max(shutil.get_terminal_size().columns - sum(widths[:-1]), 30)
    for *cells, last in rows:
        start = "".join(map(str.ljust, cells, widths))
        print(start + f"\n{' ' * len(start)}".join(textwrap.wrap(last, room)))
