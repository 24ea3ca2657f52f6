"""`bsuite-zoo`: picks the command, parses its flags, and turns failures into one message."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from absl import flags

from . import (
    _check,
    _compare,
    _estimate,
    _evaluate,
    _fork,
    _list,
    _report,
    _run,
    _score,
    _tune,
    _watch,
)
from ._errors import refuse

# Each has `define_flags` and `main`, and imports JAX only in the latter, to keep --help quick.
# One that takes arguments besides flags names them in `OPERANDS`, in brackets if they are optional.
_COMMANDS = {
    "run": _run,
    "estimate": _estimate,
    "tune": _tune,
    "fork": _fork,
    "check": _check,
    "list": _list,
    "evaluate": _evaluate,
    "watch": _watch,
    "score": _score,
    "compare": _compare,
    "report": _report,
}
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it lacks most symbols.
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    summaries = "\n".join(f"  {key:8} {module.__doc__}" for key, module in _COMMANDS.items())
    usage = f"Usage: bsuite-zoo COMMAND [--help | FLAGS]\n\n{summaries}"
    if name in _HELP:
        print(usage)
        return
    if name not in _COMMANDS:
        refuse(f"Unknown command {name!r}.\n{usage}")

    # Flags of our own, so that a user's module may define the same names in absl's global set.
    command, values = _COMMANDS[name], flags.FlagValues()
    command.define_flags(values)
    operands = getattr(command, "OPERANDS", "")
    usage = f"Usage: bsuite-zoo {name} [FLAGS] {operands}".strip()
    if _HELP & set(rest):
        described = "\n".join(
            values.module_help(module).strip().partition("\n")[2]
            for module in values.flags_by_module_dict()
        )
        print(f"{usage}\n\n{command.__doc__}\n\n{described}".strip())
        return
    try:
        _, *given = values([name, *rest])
    except flags.Error as error:
        refuse(str(error))
    if given and not operands:
        refuse(f"Unexpected argument {given[0]!r}. Flags are written --name=value.")
    if operands and not given and not operands.startswith("["):
        refuse(f"{getattr(command, 'MISSING', 'Name at least one folder of logs.')}\n{usage}")

    from ..experiments.sweeps import pools

    pools.collect_seldom()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"Warning: {message}", file=sys.stderr
        )
        try:
            command.main(values, *given)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            sys.exit(130)
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
