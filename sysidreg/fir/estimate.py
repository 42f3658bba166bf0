"""The estimate of one output, as every way of fitting it hands it on."""

from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..regression.posterior import Posterior


class Estimate(NamedTuple):
    """The posterior of n taps for each input and then of the offset, with the noise e / polynomial(q).

    `prior` and `details` are entries of the report.
    """

    posterior: Posterior
    n: int
    polynomial: Array
    prior: str
    details: dict[str, Any]

    @property
    def taps(self) -> Array:
        return self.posterior.mean[:-1].reshape(-1, self.n)

    @property
    def spread(self) -> Array:
        return self.posterior.spread[:-1].reshape(*self.taps.shape, self.posterior.spread.shape[1])


def noise_entry(polynomial: Array) -> str:
    return f"autoregressive of order {len(polynomial) - 1}" if len(polynomial) > 1 else "white"


def resized(posterior: Posterior, inputs: int, n: int) -> Posterior:
    """Cut the taps of each input to n, or pad them with zeros."""
    table = np.column_stack([posterior.mean, posterior.spread]).reshape(inputs, -1, posterior.spread.shape[1] + 1)
    flat = np.pad(table[:, :n], ((0, 0), (0, max(n - table.shape[1], 0)), (0, 0))).reshape(inputs * n, -1)
    return posterior._replace(mean=flat[:, 0], spread=flat[:, 1:])
