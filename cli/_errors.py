"""Failures as one message and status 1."""

import contextlib
import sys
from collections.abc import Iterator
from typing import NoReturn


def refuse(message: str) -> NoReturn:
    sys.exit(f"Error: {message}")


@contextlib.contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except kinds as error:
        # JAX adds a note on its tracebacks, of which none is shown here.
        notes = [note for note in getattr(error, "__notes__", ()) if "JAX" not in note]
        refuse(" ".join([str(error), *notes]))
