"""The generators of `random` and `np.random`, which other people's code often draws from."""

import contextlib
import random
import zlib
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np


def seed(value: int, modules: Iterable[ModuleType] = ()) -> None:
    """Seeds those two, and each generator that is a global of one of these modules."""
    random.seed(value)
    np.random.seed(value)
    for name, member in (item for module in modules for item in vars(module).items()):
        seed_one(member, value, name)


def seed_one(generator: object, value: int, name: str) -> None:
    """Gives each name a stream of its own. Whatever is no generator is left alone."""
    place = zlib.crc32(name.encode())
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)([value, place]).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed([value, place])
    elif isinstance(generator, random.Random):
        generator.seed(f"{value} {place}")


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Gives the caller its generators back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
