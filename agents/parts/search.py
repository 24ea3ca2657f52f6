"""Monte-Carlo tree search from one state, by mctx, with PUCT or with Gumbel noise at the root.

Silver et al., "Mastering the game of Go without human knowledge", 2017.
Danihelka et al., "Policy improvement by planning with Gumbel", 2022.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mctx

from ...networks import Restricted, add_batch_axis, remove_batch_axis
from . import policies

__all__ = ["Node", "TreeSearch"]


class Node(NamedTuple):
    state: Any
    logits: jax.Array  # [num_actions], the prior.
    value: jax.Array


# Maps (state, key, action) to the reward, the discount and the node that follow.
_Expand = Callable[[Any, jax.Array, jax.Array], tuple[Any, Any, Node]]


class TreeSearch(NamedTuple):
    """The settings of a search, which AlphaZero's hyperparameters describe."""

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
        search_key, action_key = jax.random.split(key)
        found = self._search(search_key, root, expand, greedy, mask)
        chosen = jax.nn.one_hot(found.action[0], len(root.logits), dtype=jnp.float32)
        epsilon = 0.0 if greedy else self.epsilon
        action = policies.epsilon_greedy(action_key, chosen, epsilon, Restricted((), mask))
        return action.astype(jnp.int32), found.action_weights[0].astype(jnp.float32)

    def _search(self, key: jax.Array, root: Node, expand: _Expand, greedy: bool, mask: Any) -> Any:
        """Calls mctx, which takes and returns a batch, on a batch of one."""

        def recurrent_fn(_: Any, key: jax.Array, actions: jax.Array, states: Any) -> Any:
            outcome = expand(remove_batch_axis(states), key, actions[0])
            reward, discount, node = add_batch_axis(outcome)
            output = mctx.RecurrentFnOutput(
                reward=reward, discount=discount, prior_logits=node.logits, value=node.value
            )
            return output, node.state

        state, logits, value = add_batch_axis(root)
        logits, num_actions = policies.only(logits, mask), len(root.logits)
        forbidden, num_allowed = (None, num_actions) if mask is None else (~mask[None], mask.sum())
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
        completed = mctx.qtransform_completed_by_mix_value
        return mctx.gumbel_muzero_policy(
            *arguments,
            qtransform=functools.partial(completed, value_scale=self.value_scale),
            max_num_considered_actions=min(num_actions, self.num_simulations),
            gumbel_scale=0.0 if greedy else 1.0,
        )
