"""The agents by name. A new agent is a module, and a line here."""

from types import ModuleType
from typing import NamedTuple

from . import actor_critic, boot_dqn, dqn, random
from ._algorithm_agent import AlgorithmAgent
from ._hyperparameters import Hyperparameters


class Entry(NamedTuple):
    module: ModuleType  # Has `_Algorithm` and `default_agent`.
    agent: type[AlgorithmAgent]
    summary: str
    step_cost: float  # Roughly, in steps of DQN. A sweep starts its longest runs first.

    @property
    def algorithm(self) -> type[Hyperparameters]:
        return self.module._Algorithm


AGENTS = {
    "dqn": Entry(dqn, dqn.DQN, "deep Q-learning from replay", 1),
    "boot_dqn": Entry(
        boot_dqn, boot_dqn.BootstrappedDqn, "DQN ensemble with randomised priors", 50
    ),
    "actor_critic": Entry(actor_critic, actor_critic.ActorCritic, "TD(lambda) actor-critic", 0.1),
    "random": Entry(random, random.Random, "uniformly random actions", 0.02),
}
