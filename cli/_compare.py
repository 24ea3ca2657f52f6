"""Say which agent is better, by how much, and how surely."""

import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from . import _errors, _tables

if TYPE_CHECKING:
    from ..analysis.comparison import Comparison

OPERANDS = _tables.OPERANDS
_SAMPLING = ("prob", "seed", "chains", "draws", "warmup")


def define_flags(values: flags.FlagValues) -> None:
    _tables.define_format(values, *_tables.DOCUMENTS)
    _tables.define_skip_bad(values)
    define_sampling(values)


def define_sampling(values: flags.FlagValues) -> None:
    ours: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_float("prob", 0.95, "The probability that an interval holds.", **ours)
    flags.DEFINE_integer("seed", 0, "Fixes the sampler's draws.", **ours)
    flags.DEFINE_integer("chains", 4, "Independent chains of NUTS.", **ours)
    flags.DEFINE_integer("draws", 400, "Draws kept from each chain.", **ours)
    flags.DEFINE_integer("warmup", 200, "Steps that tune each chain first.", **ours)


def sampling(values: flags.FlagValues) -> dict[str, Any]:
    return {name: values[name].value for name in _SAMPLING}


def main(values: flags.FlagValues, *folders: str) -> None:
    import pandas as pd

    from ..analysis import conclusions, logs, tables

    with _errors.refusing(ValueError, OSError, MemoryError):
        loaded = logs.load(folders, skip_bad=values.skip_bad)
        from ..analysis import comparison

        result = comparison.compare(loaded, **sampling(values))
    if values.format == "csv":
        both = pd.concat([result.effects, result.hyperparameters])
        both = both[[*dict.fromkeys(["agent", "baseline", *result.hyperparameters, *both])]]
        if not result.returns.empty:
            both = result.returns if both.empty else pd.concat([both, result.returns])
        _tables.print_csv(both)
        caveats = *conclusions.on_best(result), *conclusions.on_episodes(result), *result.notes
        print(*caveats, sep="\n", file=sys.stderr)
    elif values.format == "json":
        names = "effects", "hyperparameters", "returns", "ranking", "sentences", "prob"
        parts = {name: getattr(result, name) for name in (*names, "divergences", "episodes")}
        _tables.print_json({**parts, "warnings": [*loaded.warnings, *result.warnings]})
    elif values.format in _tables.DOCUMENTS:
        _tables.print_document(getattr(tables, values.format)(result))
    else:
        _show(result)


def _show(result: "Comparison") -> None:
    from ..analysis import conclusions, tables

    for table in tables.of_rankings(result):
        _tables.print_results(table)
        print()
    for table in tables.of_effects(result):
        _tables.print_results(table._replace(notes=()))  # The sentences say the same.
    for sentence in result.sentences:
        _tables.print_wrapped(sentence)
    if not result.effects.empty:
        _tables.print_wrapped(conclusions.on_sampling(result))
