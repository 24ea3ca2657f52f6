"""Declares an algorithm's hyperparameters, so that they can be set by name, checked and recorded.

A rate or a weight is *traced*: it reaches the algorithm as a JAX scalar, so one compilation serves
all of its values. Everything else is static, and may set shapes or choose between branches.
"""

from ....checks.kinds import Kind
from .configurable import Configurable, documented, given
from .fields import (
    choice,
    count,
    custom,
    flag,
    fraction,
    layers,
    non_negative,
    number,
    optional,
    own,
    own_function,
    own_memory,
    own_network,
    own_optimizer,
    positive,
    probability,
    size,
)

__all__ = [
    "Configurable",
    "Kind",
    "choice",
    "count",
    "custom",
    "documented",
    "flag",
    "fraction",
    "given",
    "layers",
    "non_negative",
    "number",
    "optional",
    "own",
    "own_function",
    "own_memory",
    "own_network",
    "own_optimizer",
    "positive",
    "probability",
    "size",
]
