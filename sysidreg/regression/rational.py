"""IRP priors fitted on filtered inputs, at a cost that does not depend on how long the response lasts.

An IRP prior makes the taps b(q) / A(q), with independent coefficients in b. The output is then a regression on lags
of the filtered input u / A(q). The response to the unknown past has the same poles, so it is the same regression on
a pulse. The evidence tunes the poles together with the variances of all coefficients.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..checks import Array
from ..priors.poles import Section
from .evidence import Evidence
from .statistics import ROUNDING
from .terms import LOG_RANGE, Group, Nuisance, Term
from .timeline import Timeline, Whitener, all_pole

# About what a time constant as long as the record costs in -2 log evidence. So slow a pole must be earned by the data.
_SLOW_POLE_CHARGE = 20.0
# The gradient of the determinant matters little on a long record, so about this many rows stand in for all.
_DETERMINANT_ROWS = 1000


def memory_charge(timeline: Timeline, memory: float) -> tuple[float, float]:
    """Return what time constants of so many samples cost in -2 log evidence, and the derivative of that.

    It levels off, since beyond the length of the record all slow poles look alike, and a plant may integrate.
    """
    share = memory / (memory + 2 * timeline.width)
    return 2 * _SLOW_POLE_CHARGE * share, _SLOW_POLE_CHARGE * (1 - share) ** 2 / timeline.width


class RationalRegression:
    """Terms and nuisance signals that explain one output. Calling it solves at given hyperparameters.

    Parameters
    ----------
    nk : sequence of int
        For each input, the first lag that may have a tap.
    rows : float, optional
        How many independent rows the samples are worth, where a coloured residual is left unwhitened.
    """

    def __init__(
        self,
        whitener: Whitener,
        terms: Sequence[Term],
        nuisance: Sequence[Nuisance],
        nk: Sequence[int],
        rows: float | None = None,
    ) -> None:
        self.whitener, self.timeline, self.nuisance, self.nk = whitener, whitener.timeline, nuisance, nk
        self.rows, size = rows or self.timeline.count, 0
        self.groups: list[Group] = []
        limits: list[tuple[float, float, float]] = []
        for term in terms:
            self.groups.append(group := Group(self.timeline, term, nk, len(limits), size))
            limits, size = limits + group.limits, group.columns.stop
        # The columns that no hyperparameter moves, and last the output.
        self.fixed = whitener.columns(np.concatenate([*(part.signals for part in nuisance), self.timeline.y[None]]))
        self.size = size + len(self.fixed) - 1
        self.slopes = np.zeros((len(limits) + sum(part.level is not None for part in nuisance), self.size))
        self.intercept, self.penalised = np.zeros(self.size), np.ones(self.size)
        self.is_disturbance, self.nuisance_columns = np.ones(self.size, bool), {}
        for group in self.groups:
            self.slopes[group.variances, group.columns], self.intercept[group.columns] = group.slopes, group.intercept
            self.is_disturbance[group.columns] = group.which >= len(group.shifts)
        for part in nuisance:
            self.nuisance_columns[part.name] = own = slice(size, size := size + len(part.signals))
            if part.level is None:
                self.penalised[own] = 0
            else:
                self.slopes[len(limits), own] = 0.5
                limits.append((part.level, -LOG_RANGE, LOG_RANGE))
        start, self.lower, self.upper = np.array(limits).T
        self.start, self.levels = start.clip(self.lower, self.upper), np.flatnonzero(self.upper == LOG_RANGE)
        self.slacks = [group.slack for group in self.groups]

    @property
    def cost(self) -> int:
        """About how many numbers a solution and its derivatives pass over: the columns, and the filters' signals."""
        return self.timeline.count * (self.size + 4 * sum(len(g.drives) * g.poles.order for g in self.groups))

    def __call__(self, x: Array, same_poles: "RationalSolution | None" = None) -> "RationalSolution | None":
        """Return the solution at the coordinates `x`, or None where rounding leaves none."""
        try:
            return RationalSolution(self, x, same_poles)
        except np.linalg.LinAlgError:
            return None


class Filtered(NamedTuple):
    """A term's signals behind its denominator. They are divided by their `norms`, so that no level hangs on a pole."""

    sections: list[Section]
    signals: Array
    norms: Array


class Moves(NamedTuple):
    """What a change of the poles does, with a row for each of their `coordinates`.

    Attributes
    ----------
    chain : ndarray
        The derivatives of the sections' coefficients in the coordinates.
    output : ndarray
        The change in the whitened fit, at fixed coefficients.
    growth : ndarray
        The change in the logarithm of each column's norm.
    refiltered : list
        For each coefficient of a section: its term, its lag, and the term's signals behind that section once more.
    """

    coordinates: Array
    chain: Array
    output: Array
    growth: Array
    refiltered: list[tuple[Group, int, Array]]


class RationalSolution(Evidence):
    """The estimate at the coordinates `x` of the hyperparameters.

    Attributes
    ----------
    columns : ndarray
        The whitened regressors as rows, and last the whitened output.
    """

    def __init__(self, regression: RationalRegression, x: Array, same_poles: "RationalSolution | None" = None) -> None:
        self.regression, self.x = regression, x
        if same_poles is None:
            self.filtered = [self._filter(group) for group in regression.groups]
            parts = [regression.whitener.columns(own.signals, group.which, group.lags) for group, own in self._pairs()]
            self.columns: Array = np.concatenate([*parts, regression.fixed])
            self.products: Array = self.columns @ self.columns.T
            self.products.flat[:: regression.size + 2] += ROUNDING * self.products.diagonal() + 1e-290
        else:
            self.filtered, self.columns, self.products = same_poles.filtered, same_poles.columns, same_poles.products
        log_std, self._d_log_std = regression.intercept + x @ regression.slopes, regression.slopes.copy()
        for group in regression.groups:
            self._d_log_std[group.rate, group.columns] = fall = -math.exp(x[group.rate]) / 2 * group.distance
            log_std[group.columns] += fall
        std, log_det = np.exp(np.maximum(log_std, -2 * LOG_RANGE)), regression.whitener.log_det
        products = self.products[:-1, :-1], self.products[-1, :-1], self.products[-1, -1]
        super().__init__(*products, std, regression.penalised, regression.rows, log_det)
        self.coefficients = std * self.v
        memories, slopes = zip(*(g.poles.memory(x[g.pole_coordinates]) for g in regression.groups), strict=True)
        charge, by_memory = memory_charge(regression.timeline, sum(memories))
        self.loss, self._by_memory = self.loss + charge, by_memory * np.concatenate(slopes)

    def _filter(self, group: Group) -> Filtered:
        sections, signals = group.poles.sections(self.x[group.pole_coordinates]), group.drives
        for section in sections:
            signals = all_pole(section.polynomial, signals)
        norms = np.sqrt(np.einsum("sek,sek->s", signals, signals) / self.regression.timeline.count) + 1e-140
        return Filtered(sections, signals / norms[:, None, None], norms)

    def _pairs(self) -> "zip[tuple[Group, Filtered]]":
        return zip(self.regression.groups, self.filtered, strict=True)

    def with_variances(self, x: Array) -> "RationalSolution | None":
        """Return the solution at coordinates that have the same poles, which saves building its columns."""
        return self.regression(x, self)

    def with_fitting_levels(self) -> "RationalSolution":
        """Move each level to the variance of its own coefficients. This finds its scale from far off, and cheaply."""
        regression = self.regression
        members, x = regression.slopes[regression.levels] > 0, self.x.copy()
        seen, determined = members @ self.v**2 * self.count / self.misfit, members @ (1 - self.inverse_diagonal)
        x[regression.levels] += np.log((seen + 1e-9) / (np.abs(determined) + 1e-9))
        moved = self.with_variances(x.clip(regression.lower, regression.upper))
        return moved.with_fitting_levels() if moved and moved.loss < self.loss - 1 else self

    @cached_property
    def terms(self) -> list[Term]:
        """The terms with their hyperparameters as tuned here."""
        return [group.tuned(self.x) for group in self.regression.groups]

    @property
    def nuisance(self) -> list[Nuisance]:
        """The nuisance with its variances as tuned here."""
        columns = self.regression.nuisance_columns
        return [
            part if part.level is None else part._replace(level=2 * math.log(self.std[columns[part.name].start]))
            for part in self.regression.nuisance
        ]

    @property
    def slowest_pole(self) -> float:
        return max(float(np.abs(term.poles).max()) for term in self.terms)

    @cached_property
    def innovations(self) -> Array:
        """The whitened residual."""
        return self.columns[-1] - self.coefficients @ self.columns[:-1]

    def _outputs(self, weights: Array) -> list[Array]:
        convolved = self.regression.timeline.convolved
        return [convolved(own.signals, group.which, group.lags, weights[group.columns]) for group, own in self._pairs()]

    @cached_property
    def _parts(self) -> list[Array]:
        """Each term's part of the output, the response to the unknown past included."""
        return self._outputs(self.coefficients)

    @cached_property
    def transient(self) -> Array:
        """The fitted response to the unknown past."""
        return np.sum(self._outputs(self.coefficients * self.regression.is_disturbance), axis=0)

    def disturbance(self, names: Sequence[str | float]) -> Array:
        """Return the part of the output that the nuisance of these names explains."""
        total, columns = np.zeros(self.regression.timeline.y.shape), self.regression.nuisance_columns
        for part in self.regression.nuisance:
            if part.name in names:
                total += np.einsum("s,sek->ek", self.coefficients[columns[part.name]], part.signals)
        return total

    def residuals(self) -> list[Array]:
        """Return each experiment's output less all that was fitted."""
        timeline, names = self.regression.timeline, list(self.regression.nuisance_columns)
        return timeline.split(timeline.y - sum(self._parts) - self.disturbance(names))

    def basis(self, n: int) -> list[tuple[int, Array, Array]]:
        """Return for each input of each term its columns, and the n taps that a unit coefficient of each adds."""
        found = []
        for group, (sections, _, norms) in self._pairs():
            lead = max(group.shifts) + group.lags.max() + 1
            pulse = np.eye(1, lead + n, lead)[0]
            for section in sections:
                pulse = all_pole(section.polynomial, pulse)
            windows = np.lib.stride_tricks.sliding_window_view(pulse, n)
            for index, (source, shift) in enumerate(zip(group.term.delays, group.shifts, strict=True)):
                own = np.flatnonzero(group.which == index)
                taps = windows[lead - shift - group.lags[own]] / norms[index]
                found.append((source, group.columns.start + own, taps))
        return found

    def taps(self, n: int) -> Array:
        """Return the response of each input at the lags 0 to n - 1."""
        taps = np.zeros((len(self.regression.nk), n))
        for source, columns, basis in self.basis(n):
            taps[source] += self.coefficients[columns] @ basis
        return taps

    def derivatives(self) -> tuple[Array, Array]:
        """Return the gradient of the loss in `x`, and a Gauss-Newton curvature."""
        return self._derivatives

    @cached_property
    def moves(self) -> Moves:
        regression, refiltered = self.regression, []
        coordinates: list[int] = []
        outputs: list[Array] = []
        count = sum(group.poles.order for group in regression.groups)
        chain, growth = np.zeros((count, count)), np.zeros((count, regression.size))
        for (group, (sections, signals, _)), part in zip(self._pairs(), self._parts, strict=True):
            coordinates += range(group.pole_coordinates.start, group.pole_coordinates.stop)
            both = np.concatenate([signals, part[None]])
            for polynomial, derivatives in sections:
                # The derivative of z = u / A in the coefficient of q^-lag is -q^-lag z / A.
                again, own = all_pole(polynomial, both), slice(len(outputs), len(outputs) + len(derivatives))
                chain[own, own] = [-derivative[1:] for derivative in derivatives.values()]
                for lag in range(1, len(polynomial)):
                    by_signal = np.einsum("sek,sek->s", signals[..., lag:], again[:-1, :, :-lag])
                    growth[len(outputs), group.columns] = by_signal[group.which] / regression.timeline.count
                    outputs.append(np.concatenate([again[-1, :, :lag], again[-1, :, :-lag]], axis=1))
                    refiltered.append((group, lag, again[:-1]))
        growth = chain @ growth
        output = chain @ regression.whitener.columns(np.array(outputs)) - growth * self.coefficients @ self.columns[:-1]
        return Moves(np.array(coordinates), chain, output, growth, refiltered)

    @cached_property
    def _derivatives(self) -> tuple[Array, Array]:
        poles, output, count = self.moves.coordinates, self.moves.output, len(self.x)
        with_themselves, with_columns = np.zeros((count, count)), np.zeros((count, len(self.columns)))
        with_themselves[poles[:, None], poles], with_columns[poles] = output @ output.T, output @ self.columns.T
        with_residual = with_columns[:, -1] - with_columns[:, :-1] @ self.coefficients
        gradient, curvature = self.newton_terms(self._d_log_std, with_themselves, with_columns[:, :-1], with_residual)
        gradient[poles] += self._determinant_gradient() + self._by_memory
        curvature[poles, poles] += 2 * np.abs(self._by_memory)
        return gradient, curvature

    def _determinant_gradient(self) -> Array:
        """Return the gradient of log det H in the poles. It leaves out the first rows, which are whitened apart."""
        regression, timeline, moves = self.regression, self.regression.timeline, self.moves
        # An odd stride does not lock onto an input that is held for a power of two.
        stride = timeline.count // (2 * _DETERMINANT_ROWS) * 2 + 1
        sample = self.columns[:-1].reshape(regression.size, -1, timeline.width)[..., stride // 2 :: stride]
        covariance = stride * self.unit_covariance[: regression.groups[-1].columns.stop]
        pulls = (covariance @ np.ascontiguousarray(sample).reshape(regression.size, -1)).reshape(-1, *sample.shape[1:])
        pulls[..., : (regression.whitener.order + stride // 2) // stride] = 0
        by_signals = {}
        for group in regression.groups:
            total = np.zeros(group.drives.shape)
            lagged = timeline.lagged(total)[..., stride // 2 :: stride]
            for which, lag, pull in zip(group.which.tolist(), group.lags.tolist(), pulls[group.columns], strict=True):
                lagged[which, lag] += pull
            by_signals[group] = regression.whitener.transposed(total)
        by_lag = [np.einsum("sek,sek", by_signals[g][..., lag:], z[..., :-lag]) for g, lag, z in moves.refiltered]
        return 2 * (moves.chain @ by_lag - moves.growth @ (self.penalised * (1 - self.inverse_diagonal)))
