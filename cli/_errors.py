"""Failures as one message and status 1."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except kinds as error:
        sys.exit(f"Error: {error}")
