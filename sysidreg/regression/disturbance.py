"""Fitting priors on the taps beside a disturbance: coloured noise, and the transient of an unknown past."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..data.signals import CHUNK
from ..priors import Prior
from .design import Design, Disturbance
from .noise import WHITE, autocovariance, fit_autoregression, innovation_variance
from .posterior import Posterior, square_root
from .solver import Regression, Solution
from .statistics import ROUNDING, Statistics, diagonal_cumsum
from .tuning import tune


class Fit(NamedTuple):
    """A tuned prior, with the disturbance that its statistics were whitened for."""

    design: Design
    disturbance: Disturbance
    solution: Solution

    @property
    def n(self) -> int:
        return self.design.reach + 1

    @property
    def priors(self) -> list[Prior]:
        return [block.prior for block in self.solution.regression.blocks[: len(self.design.lags)]]

    @property
    def is_whitened(self) -> bool:
        return len(self.disturbance.polynomial) > 1

    @property
    def at_rounding_level(self) -> bool:
        """Whether the residual is too small for the statistics to resolve."""
        diagonal = self.solution.regression.products.diagonal()
        return self.solution.misfit < 100 * ROUNDING * (diagonal @ np.append(self.solution.theta, 1.0) ** 2)

    def residuals(self, theta: Array) -> list[Array]:
        return [noise for noise, _ in self.design.residuals(theta, self.disturbance)]

    def noise_polynomial(self, theta: Array) -> Array:
        """Return the polynomial that whitens what the coefficients `theta` leave."""
        return WHITE if self.at_rounding_level else fit_autoregression(self.residuals(theta))

    def unwhitened(self) -> Statistics:
        """Return the statistics that weight all frequencies alike."""
        polynomial, transient = self.disturbance.polynomial, self.disturbance.transient
        scaled = None if transient is None else transient / autocovariance(polynomial, 1)[0]
        return self.design.statistics(Disturbance(WHITE, scaled))


def fit_taps(
    design: Design,
    priors: Sequence[Prior],
    polynomial: Array = WHITE,
    responses: Array | None = None,
    *,
    transient: float = math.inf,
    start: Array | None = None,
    worth: float = 1.0,
) -> Fit:
    """Tune `priors` under the noise e / polynomial(q).

    Parameters
    ----------
    responses : ndarray, (nu, lags, deviations), optional
        An initial estimate of the taps and a factor of its covariance, side by side and over the deviation of e. They
        tell what transient the unknown past leaves. Left out, the rows that it reaches are dropped.
    transient : float
        The energy of an experiment's transient that the initial estimate allows, over the variance of e.
    start : ndarray, optional
        The coordinates of the hyperparameters to start from.
    worth : float
        The share of a row with white noise that each row counts for.
    """
    shape = None if responses is None else _transient_shape(design, responses)
    if shape is not None:
        shape *= min(transient / (np.trace(shape) + 1e-290), 1.0)
    disturbance = Disturbance(polynomial, shape)
    statistics = design.statistics(disturbance)
    regression = Regression(replace(statistics, count=worth * statistics.count), design.blocks(priors))
    return Fit(design, disturbance, tune(regression, start=start))


def _transient_shape(design: Design, responses: Array) -> Array:
    """Return the covariance of the response to a wrong guess of the past, over the noise variance.

    The guess is taken to miss by a constant and by white noise, each as large as the input's variation.
    """
    shape = np.zeros((design.reach, design.reach))
    variances = np.mean([np.var(e.u[:CHUNK], axis=0) for e in design.experiments], axis=0)
    for columns, variance in zip(responses, variances, strict=True):
        taps = np.zeros((design.reach + 1, columns.shape[1]))
        taps[: len(columns)] = math.sqrt(variance) * columns[: len(taps)]
        # Row k feels the taps from lag k + 1 on, so they are summed from the last lag backwards.
        backwards = taps[:0:-1].copy()
        sums, end = backwards.cumsum(axis=0), backwards[0].copy()
        # A response that is cut short goes on smoothly. Its edge would pass for a random walk in the output.
        backwards -= end
        shape += (diagonal_cumsum(backwards @ backwards.T) + sums @ sums.T)[::-1, ::-1] + len(sums) * end @ end
    return shape


def centred(fit: Fit, posterior: Posterior, unwhitened: Statistics) -> Posterior:
    """Give the residual a mean of zero. Under slow noise, a whitened fit takes its level from a few samples."""
    offsets = 1.0 * (np.arange(len(posterior.mean)) >= fit.design.tap_count)
    pull = unwhitened.gram @ offsets
    if not pull @ offsets > 0:
        return posterior
    shift = (unwhitened.correlation @ offsets - pull @ posterior.mean) / (pull @ offsets)
    return posterior._replace(mean=posterior.mean + shift * offsets)


def sandwiched(fit: Fit, posterior: Posterior, polynomial: Array) -> Posterior:
    """Correct the covariance of an estimate that ignored the noise's colour."""
    variance = innovation_variance(fit.residuals(posterior.mean), polynomial, posterior.effective_parameters)
    covariance = posterior.spread @ posterior.spread.T
    gain = covariance / posterior.noise_variance
    excess = variance * fit.design.coloured_gram(polynomial, fit.disturbance)
    excess -= posterior.noise_variance * fit.solution.regression.gram
    return posterior._replace(spread=square_root(covariance + gain @ excess @ gain), noise_variance=variance)


def refined(fit: Fit, posterior: Posterior) -> Posterior:
    """Win back the digits that the statistics lose, by fitting the true residual in turn."""
    mean = posterior.mean
    for _ in range(2 if fit.at_rounding_level else 1):
        statistics = fit.design.statistics(fit.disturbance, around=mean)
        correction = tune(Regression(statistics, fit.solution.regression.blocks)).theta
        mean = mean + correction
    freedom = max(statistics.count - posterior.effective_parameters, 1e-3)
    variance = statistics.squared_error(correction) / freedom
    spread = posterior.spread * np.sqrt(variance / posterior.noise_variance)
    return posterior._replace(mean=mean, spread=spread, noise_variance=variance)
