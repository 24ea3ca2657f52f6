"""Monte-Carlo tree search from one state, by mctx, with PUCT or with Gumbel noise at the root.

Silver et al., "Mastering the game of Go without human knowledge", 2017.
Danihelka et al., "Policy improvement by planning with Gumbel", 2022.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx

from ._hyperparameters import COUNT, FRACTION, POSITIVE, Hyperparameters, choice, hyperparameter


class Node(NamedTuple):
    state: Any
    logits: jax.Array  # [num_actions], the prior.
    value: jax.Array


# Maps (state, key, action) to the reward, the discount and the node that follow.
Expand = Callable[[Any, jax.Array, jax.Array], tuple[jax.Array, jax.Array, Node]]


class TreeSearch(Hyperparameters):
    search: str = hyperparameter(choice("gumbel", "puct"), "gumbel or puct", default="gumbel")
    num_simulations: int = hyperparameter(COUNT, "nodes added before each action", default=16)
    value_scale: float = hyperparameter(POSITIVE, "gumbel: weight of values", default=0.3)
    root_noise: float = hyperparameter(FRACTION, "noise in the first prior", default=0.25)

    def run_search(
        self, key: jax.Array, root: Node, expand: Expand, greedy: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Returns an action and the improved policy [num_actions]. `greedy` drops the noise."""

        def recurrent_fn(_: Any, key: jax.Array, actions: jax.Array, states: Any) -> Any:
            state = jax.tree.map(lambda leaf: leaf[0], states)
            reward, discount, node = _batched(expand(state, key, actions[0]))
            output = mctx.RecurrentFnOutput(
                reward=reward, discount=discount, prior_logits=node.logits, value=node.value
            )
            return output, node.state

        state, logits, value = _batched(root)
        noise = 0.0 if greedy else self.root_noise
        if self.search == "gumbel":
            # Its policy multiplies the prior, so an action that the prior has dropped would stay
            # dropped, however good the search finds it.
            shares = (1 - noise) * jax.nn.softmax(logits) + noise / self.num_actions
            logits = jnp.log(shares + jnp.finfo(jnp.float32).tiny)
        start = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        arguments = (), key, start, recurrent_fn, self.num_simulations
        if self.search == "puct":
            found = mctx.muzero_policy(
                *arguments, dirichlet_fraction=noise, temperature=0.0 if greedy else 1.0
            )
        else:
            found = mctx.gumbel_muzero_policy(
                *arguments,
                qtransform=lambda tree, node: mctx.qtransform_completed_by_mix_value(
                    tree, node, value_scale=self.value_scale
                ),
                max_num_considered_actions=min(self.num_actions, self.num_simulations),
                gumbel_scale=0.0 if greedy else 1.0,
            )
        return found.action[0].astype(jnp.int32), found.action_weights[0].astype(jnp.float32)


def _batched(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], tree)
