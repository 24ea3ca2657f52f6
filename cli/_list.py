"""Show the agents, their hyperparameters and the experiments."""

from absl import flags


def define_flags(values: flags.FlagValues) -> None:
    pass


def main(values: flags.FlagValues) -> None:
    from bsuite import sweep
    from rich.console import Console
    from rich.table import Table

    from ..agents._driver import is_privileged
    from ..agents._registry import AGENTS
    from ..environments import _catalogue

    console = Console(highlight=False, markup=False)

    def show(title: str, header: list[str], rows: list[list[str]]) -> None:
        console.print(title, style="bold")
        if rows:
            table = Table(*header, box=None, header_style="dim")
            for row in rows:
                table.add_row(*row)
            console.print(table)
        console.print()

    for name, entry in AGENTS.items():
        rows = [
            [key, str(field.default).strip("()").replace(" ", ""), field.metadata["meaning"]]
            for key, field in entry.algorithm.declared().items()
        ]
        mark = " (privileged)" * is_privileged(entry.algorithm)
        show(f"--agent={name}{mark}: {entry.summary}", ["--set", "default", "meaning"], rows)

    rows = [
        [
            f"{name}/0-{len(ids) - 1}",
            f"{_catalogue.EPISODES[ids[0]]:,}",
            ", ".join(tag for tag, tagged in sweep.TAGS.items() if ids[0] in tagged)
            or "EXTRA: no part of bsuite",
        ]
        for name, ids in _catalogue.experiments().items()
    ]
    show("Experiments", ["--bsuite_id", "episodes", "tags"], rows)
