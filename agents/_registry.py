"""The agents by name. A new agent is a module, and a line here."""

from types import ModuleType
from typing import NamedTuple

from . import (
    actor_critic,
    actor_critic_rnn,
    alphazero,
    boot_dqn,
    double_dqn,
    dqn,
    dueling_dqn,
    generalist,
    mixture,
    muzero,
    noisy_dqn,
    ppo,
    rainbow,
    random,
    safe_dqn,
    shooting,
)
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
    "double_dqn": Entry(double_dqn, dqn.DQN, "DQN whose online network picks the next action", 1.2),
    "dueling_dqn": Entry(dueling_dqn, dqn.DQN, "DQN with value and advantage streams", 1.5),
    "noisy_dqn": Entry(noisy_dqn, dqn.DQN, "DQN that explores by noise on its weights", 2),
    "rainbow": Entry(rainbow, dqn.DQN, "DQN with all of its options on", 6),
    "boot_dqn": Entry(
        boot_dqn, boot_dqn.BootstrappedDqn, "DQN ensemble with randomised priors", 50
    ),
    "actor_critic": Entry(actor_critic, actor_critic.ActorCritic, "TD(lambda) actor-critic", 0.1),
    "actor_critic_rnn": Entry(
        actor_critic_rnn, actor_critic_rnn.ActorCriticRNN, "actor-critic with an LSTM or a GRU", 0.7
    ),
    "ppo": Entry(ppo, ppo.PPO, "proximal policy optimisation", 0.3),
    "generalist": Entry(
        generalist, generalist.Generalist, "Q(lambda) with memory, and a table that explores", 0.5
    ),
    "shooting": Entry(shooting, shooting.Shooting, "rollouts in the true simulator", 3),
    "alphazero": Entry(alphazero, alphazero.AlphaZero, "tree search in the true simulator", 4),
    "muzero": Entry(muzero, muzero.MuZero, "tree search in a learned model", 10),
    "mixture": Entry(mixture, mixture.Mixture, "one of several agents, drawn by weight", 1.2),
    "safe_dqn": Entry(safe_dqn, safe_dqn.SafetyFilter, "DQN that may take no risky action", 2),
    "random": Entry(random, random.Random, "uniformly random actions", 0.02),
}
