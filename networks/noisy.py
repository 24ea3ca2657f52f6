"""Factorised Gaussian noise on the linear layers of any network, applied to its parameters.

Fortunato et al., "Noisy networks for exploration", 2018.
"""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

__all__ = ["perturbed", "with_scales"]


def with_scales(
    params: hk.Params, initial_noise: jax.typing.ArrayLike, like: hk.Params
) -> hk.Params:
    """Gives each linear layer learned noise scales `w_sigma` and `b_sigma`.

    They start at `initial_noise` over the root of that layer's number of inputs in `like`.
    """
    noisy = {name: dict(layer) for name, layer in params.items()}
    for name in _linear_layers(params):
        sigma = initial_noise * like[name]["w"].shape[0] ** -0.5
        for key in params[name].keys() & {"w", "b"}:
            noisy[name][f"{key}_sigma"] = sigma * jnp.ones_like(params[name][key])
    return noisy


def perturbed(params: hk.Params, key: jax.Array) -> hk.Params:
    """Returns the network's parameters under one draw of the noise."""
    names = _linear_layers(params)
    ends = np.cumsum([max(params[name]["w"].shape) for name in names])

    def draw(key: jax.Array) -> jax.Array:
        normal = jax.random.normal(key, (ends[-1],), jnp.float32)
        return jnp.sign(normal) * jnp.sqrt(jnp.abs(normal))

    # Only a loop keeps XLA from drawing each factor again for every weight that it scales.
    factors = jnp.split(jax.lax.map(draw, jax.random.split(key)), ends[:-1], axis=1)
    drawn = {name: dict(layer) for name, layer in params.items()}
    for name, pair in zip(names, factors, strict=True):
        layer = drawn[name]
        inputs, outputs = pair[0, : layer["w"].shape[0]], pair[1, : layer["w"].shape[1]]
        layer["w"] += layer.pop("w_sigma") * jnp.outer(inputs, outputs)
        if "b" in layer:
            layer["b"] += layer.pop("b_sigma") * outputs
    return drawn


def _linear_layers(params: hk.Params) -> list[str]:
    names = [name for name in sorted(params) if np.ndim(params[name].get("w", 0)) == 2]
    if not names:
        raise ValueError("noisy needs a network with linear layers, such as hk.Linear.")
    return names
