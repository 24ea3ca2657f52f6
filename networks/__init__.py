"""The Haiku modules and functions that our agents use, and `Network`, which makes one pure."""

from .cores import GRU, LSTM
from .heads import (
    logits_and_value,
    q_values,
    recurrent_logits_and_value,
    value_and_advantages,
    zeroed_logits_and_value,
)
from .mlp import MLP, Linear, flatten
from .one_hot import OneHot
from .pure import (
    Network,
    Recurrent,
    Restricted,
    Stepwise,
    add_batch_axis,
    as_float,
    remove_batch_axis,
    reset_memory,
)

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "Linear",
    "Network",
    "OneHot",
    "Recurrent",
    "Restricted",
    "Stepwise",
    "add_batch_axis",
    "as_float",
    "flatten",
    "logits_and_value",
    "q_values",
    "recurrent_logits_and_value",
    "remove_batch_axis",
    "reset_memory",
    "value_and_advantages",
    "zeroed_logits_and_value",
]
