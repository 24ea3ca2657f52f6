"""The hyperparameters of two-hot values."""

import jax

from ..networks._two_hot import Support
from ._hyperparameters import COUNT, POSITIVE, Hyperparameters, hyperparameter


class Binned(Hyperparameters):
    num_bins: int = hyperparameter(COUNT, "two-hot: the number of bins", default=31)
    max_value: float = hyperparameter(POSITIVE, "two-hot: the outermost bin", default=1e5)
    value_unit: float = hyperparameter(POSITIVE, "two-hot: where squashing sets in", default=1.0)

    def check_together(self) -> None:
        super().check_together()
        if self.num_bins < 2:
            raise ValueError(f"num_bins must be at least 2, not {self.num_bins}.")

    @property
    def support(self) -> Support:
        return Support(self.max_value, self.num_bins, self.value_unit)

    def expected(self, logits: jax.Array) -> jax.Array:
        """Maps logits [..., num_bins] to values [...]."""
        return self.support.decode(jax.nn.softmax(logits))
