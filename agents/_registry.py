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

    @property
    def algorithm(self) -> type[Hyperparameters]:
        return self.module._Algorithm


AGENTS = {
    "dqn": Entry(dqn, dqn.DQN, "deep Q-learning from replay"),
    "boot_dqn": Entry(boot_dqn, boot_dqn.BootstrappedDqn, "DQN ensemble with randomised priors"),
    "actor_critic": Entry(actor_critic, actor_critic.ActorCritic, "TD(lambda) actor-critic"),
    "random": Entry(random, random.Random, "uniformly random actions"),
}
