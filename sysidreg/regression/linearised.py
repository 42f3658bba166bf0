"""A rational solution to first order in its poles: the uncertainty of its taps, and refits without some rows."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import lapack

from ..checks import Array
from .noise import gram_factor
from .posterior import VAGUE_VARIANCE, Posterior
from .rational import RationalSolution
from .statistics import ROUNDING
from .timeline import all_pole


class Linearised:
    """A regression around `solution` in which a change of the poles is a coefficient like the others.

    Attributes
    ----------
    taps : ndarray, (nu, n)
    effects : ndarray, (nu, n, coefficients)
        What each coefficient adds to the taps.
    precision : ndarray
        The inverse of the coefficients' covariance, for a noise variance of one.
    """

    def __init__(self, solution: RationalSolution, n: int) -> None:
        self.solution, regression = solution, solution.regression
        (poles, _, output, growth, _), size = solution.moves, regression.size
        self.effects = np.zeros((len(regression.nk), n, size + len(poles)))
        for source, columns, basis in solution.basis(n):
            self.effects[source][:, columns] = basis.T
        self.taps = self.effects[..., :size] @ solution.coefficients
        moved, index = self.effects[..., size:], 0
        for group, own in zip(regression.groups, solution.filtered, strict=True):
            # The first tap is held at zero, so that the filters start from rest.
            taps = np.pad(self.effects[..., group.columns] @ solution.coefficients[group.columns], ((0, 0), (2, 0)))
            for polynomial, derivatives in own.sections:
                again = all_pole(polynomial, taps)
                for derivative in derivatives.values():
                    moved[..., index] = -sum(d * again[:, 2 - lag : 2 - lag + n] for lag, d in enumerate(derivative))
                    index += 1
        moved -= self.effects[..., :size] @ (growth * solution.coefficients).T
        # A pole's prior is not relative to the noise, as those of the coefficients are.
        self.scale = np.append(solution.std, np.full(len(poles), math.sqrt(VAGUE_VARIANCE / solution.noise_variance)))
        self.effects *= self.scale
        across = output @ solution.columns[:-1].T
        gram = np.block([[solution.products[:-1, :-1], across.T], [across, output @ output.T]])
        self.precision = gram * np.outer(self.scale, self.scale)
        self.precision += np.diag(np.append(solution.penalised, np.ones(len(poles))))

    @cached_property
    def _factor(self) -> Array:
        """A factor F of the inverse of the precision, F F'."""
        sizes = np.sqrt(self.precision.diagonal())
        cholesky = gram_factor(self.precision / np.outer(sizes, sizes))
        return lapack.dtrtri(cholesky, lower=True)[0].T / sizes[:, None]

    @property
    def _columns(self) -> Array:
        return np.vstack([self.solution.columns[:-1], self.solution.moves.output]) * self.scale[:, None]

    def posterior(self) -> Posterior:
        """Return the posterior of the taps, input after input."""
        factor, solution = self._factor, self.solution
        penalised = np.append(solution.penalised, np.ones(len(factor) - len(solution.penalised)))
        parameters = len(factor) - penalised @ np.sum(factor**2, axis=1)
        acting = np.append(~solution.regression.is_disturbance, np.ones(len(factor) - len(solution.std), bool))
        acting[: len(solution.std)] &= solution.std * math.sqrt(solution.rows) > 1e-3
        own = np.linalg.qr(factor[acting].T).R.T
        spread = self.effects.reshape(self.taps.size, -1)[:, acting] @ (math.sqrt(solution.noise_variance) * own)
        return Posterior(self.taps.ravel(), spread, solution.noise_variance, float(parameters))

    def refits(self, blocks: Sequence[Array]) -> Array:
        """Return the taps, and then those that a refit without each block of rows gives at these hyperparameters."""
        columns, changes = self._columns, [np.zeros(len(self.scale))]
        for rows in blocks:
            part = columns[:, rows]
            left = self.precision - part @ part.T + np.diag(len(part) * ROUNDING * self.precision.diagonal())
            changes.append(-np.linalg.solve(left, part @ self.solution.innovations[rows]))
        return self.taps + np.moveaxis(self.effects @ np.transpose(changes), -1, 0)

    def chance_of(self, signals: Array) -> float:
        """Return the chance that noise would make further `signals` explain as much of the residual as they do."""
        further = self.solution.regression.whitener.columns(signals)
        further /= np.linalg.norm(further, axis=1, keepdims=True) + 1e-150
        absorbed = further @ self._columns.T @ self._factor
        values, vectors = np.linalg.eigh(further @ further.T - absorbed @ absorbed.T)
        new = values > math.sqrt(ROUNDING)
        explained = np.sum((further @ self.solution.innovations @ vectors[:, new]) ** 2 / values[new])
        return float(special.chdtrc(new.sum(), explained / self.solution.noise_variance)) if new.any() else 1.0
