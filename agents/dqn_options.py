"""DQN and its variants with Rainbow's improvements as options, which are off until they are set.

`--agent=dqn --set n_step=3` runs one of these. `parts.dqn_family` has the rule.
"""

from typing import Any

from . import double_dqn, dqn, dueling_dqn, noisy_dqn, rainbow, safe_dqn
from .parts import hyperparameters as hp

__all__ = ["Algorithm", "Double", "Dueling", "Noisy", "Safe"]


class Algorithm(rainbow.Algorithm):
    double = dueling = noisy = two_hot = False
    replay = "uniform"
    n_step = 1
    num_bins = 31
    value_unit = 1.0
    replay_capacity = dqn.Algorithm.replay_capacity
    sgd_period = dqn.Algorithm.sgd_period
    step_cost = dqn.Algorithm.step_cost

    def as_base(self, ancestor: Any) -> Any:
        """The DQN within keeps its options."""
        return super().as_base(WITH_OPTIONS.get(ancestor, ancestor))


class Double(Algorithm, double_dqn.Algorithm):
    double = True


class Dueling(Algorithm, dueling_dqn.Algorithm):
    dueling = True


class Noisy(Algorithm, noisy_dqn.Algorithm):
    noisy = True


class Safe(safe_dqn.Algorithm, Algorithm):
    own_agent = hp.own(
        safe_dqn.guardable, "network", "optimizer", *Algorithm.declared(), traced=True
    )


WITH_OPTIONS: dict[type, type] = {
    dqn.Algorithm: Algorithm,
    double_dqn.Algorithm: Double,
    dueling_dqn.Algorithm: Dueling,
    noisy_dqn.Algorithm: Noisy,
    safe_dqn.Algorithm: Safe,
}
