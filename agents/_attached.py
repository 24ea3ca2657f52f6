"""An agent that needs more of its environment than timesteps."""

import dm_env

from ._algorithm_agent import AlgorithmAgent


class AttachedAgent(AlgorithmAgent):
    def attach(self, environment: dm_env.Environment) -> None:
        """Names the environment that the next timesteps come from. Our own loops do this."""
        raise NotImplementedError
