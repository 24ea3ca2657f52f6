"""Monte-Carlo tree search from one state, by mctx, with PUCT or with Gumbel noise at the root.

Silver et al., "Mastering the game of Go without human knowledge", 2017.
Danihelka et al., "Policy improvement by planning with Gumbel", 2022.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx

from ...networks import add_batch_axis, remove_batch_axis
from . import policies

__all__ = ["Node", "TreeSearch"]


class Node(NamedTuple):
    state: Any
    logits: jax.Array  # [num_actions], the prior.
    value: jax.Array


# Maps (state, key, action) to the reward, the discount and the node that follow.
_Expand = Callable[[Any, jax.Array, jax.Array], tuple[Any, Any, Node]]


class TreeSearch(NamedTuple):
    method: str  # gumbel or puct
    num_simulations: int
    value_scale: float
    root_noise: float
    epsilon: float = 0.0

    def act(
        self,
        key: jax.Array,
        root: Node,
        expand: _Expand,
        greedy: bool,
        mask: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns an action and the improved policy [num_actions]. `greedy` drops all noise.

        `mask` [num_actions] says which actions are allowed at the root.
        """
        search_key, chance_key, action_key = jax.random.split(key, 3)
        random_action, forbidden = policies.random_actions(action_key, len(root.logits)), None
        if mask is not None:
            root = root._replace(logits=policies.only(root.logits, mask))
            ties = policies.only(jnp.zeros_like(root.logits), mask)
            random_action, forbidden = policies.epsilon_greedy(action_key, ties), ~mask[None]
        found = self._search(search_key, root, expand, greedy, forbidden)
        explore = jax.random.uniform(chance_key) < (0 if greedy else self.epsilon)
        action = jnp.where(explore, random_action, found.action[0]).astype(jnp.int32)
        return action, found.action_weights[0].astype(jnp.float32)

    def _search(
        self, key: jax.Array, root: Node, expand: _Expand, greedy: bool, forbidden: Any
    ) -> Any:
        def recurrent_fn(_: Any, key: jax.Array, actions: jax.Array, states: Any) -> Any:
            outcome = expand(remove_batch_axis(states), key, actions[0])
            reward, discount, node = add_batch_axis(outcome)
            output = mctx.RecurrentFnOutput(
                reward=reward, discount=discount, prior_logits=node.logits, value=node.value
            )
            return output, node.state

        (state, logits, value), num_actions = add_batch_axis(root), len(root.logits)
        num_allowed = num_actions if forbidden is None else jnp.sum(~forbidden)
        noise = 0.0 if greedy else self.root_noise
        if self.method == "gumbel":
            # Its policy multiplies the prior, so an action that the prior has dropped would stay
            # dropped, however good the search finds it.
            shares = (1 - noise) * jax.nn.softmax(logits) + noise / num_allowed
            logits = jnp.log(shares + jnp.finfo(jnp.float32).tiny)
        start = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        arguments = (), key, start, recurrent_fn, self.num_simulations, forbidden
        if self.method == "puct":
            temperature = 0.0 if greedy else 1.0
            return mctx.muzero_policy(*arguments, dirichlet_fraction=noise, temperature=temperature)
        return mctx.gumbel_muzero_policy(
            *arguments,
            qtransform=lambda tree, node: mctx.qtransform_completed_by_mix_value(
                tree, node, value_scale=self.value_scale
            ),
            max_num_considered_actions=min(num_actions, self.num_simulations),
            gumbel_scale=0.0 if greedy else 1.0,
        )
