"""A layer's matrix product and its gradients, each in the form that XLA runs fastest on a CPU.

XLA hands matrix products to a library, and for a thin matrix the call costs more than the work.
Sums of outer products and matrix-vector products, in contrast, it compiles itself.
"""

import jax
import jax.numpy as jnp

_FEW_TERMS = 8
_FEW_COLUMNS = 4


def product(inputs: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns `inputs @ weights`, [B, m] by [m, n]."""
    if len(inputs) == 1 or jax.default_backend() != "cpu":
        return inputs @ weights
    if len(inputs) == 2:
        return (inputs[:, :, None] * weights).sum(axis=1)
    return _product(inputs, weights)


def _multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    if len(b) <= _FEW_TERMS:
        return sum(a[:, k, None] * b[k] for k in range(len(b)))  # type: ignore[return-value]
    if b.shape[1] <= _FEW_COLUMNS:
        return jnp.stack([a @ column for column in b.T], axis=1)
    return a @ b


def _multiply_transposed(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns `a.T @ b`."""
    if b.shape[1] <= _FEW_COLUMNS:
        return jnp.stack([column @ a for column in b.T], axis=1)
    # Without the barrier XLA folds the transpose into the product, and takes a slower library.
    return jax.lax.optimization_barrier(a.T) @ b


def _forward(inputs: jax.Array, weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    return _multiply(inputs, weights), (inputs, weights)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    inputs, weights = saved
    return _multiply(gradient, weights.T), _multiply_transposed(inputs, gradient)


_product = jax.custom_vjp(_multiply)
_product.defvjp(_forward, _backward)
