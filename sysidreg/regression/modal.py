"""One set of modes for all outputs: output i is the real part of the sum of c[i, m] b[m] u / (1 - p[m] q^-1).

Each mode is driven by one mixture of the inputs and seen in all outputs, as in a state-space model. That takes far
fewer parameters than a numerator for each channel.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..lti.statespace import Realisation
from .evidence import Evidence
from .posterior import Posterior, laplace
from .rational import RationalSolution, memory_charge
from .timeline import all_pole


class Modes(NamedTuple):
    """The logarithms of the poles (modes,), and b (modes, nu), c (ny, modes) and the direct taps d (ny, nu).

    Of a pair of poles, one stands for both.
    """

    exponents: Array
    b: Array
    c: Array
    d: Array

    @classmethod
    def of(cls, system: Realisation) -> "Modes":
        poles, vectors = np.linalg.eig(system.A)
        kept, b = poles.imag >= 0, np.linalg.lstsq(vectors, system.B)[0]
        sizes = np.linalg.norm(b, axis=1) + 1e-150
        c = system.C @ vectors * sizes * (1 + (poles.imag > 0))
        return cls(np.log(poles[kept] + 1e-9 + 0j), (b / sizes[:, None])[kept], c[:, kept], system.D)

    def packed(self) -> Array:
        """Return the real coordinates, in which a pole is the logarithm of its rate of decay, and its angle."""
        rates = np.log(np.maximum(-self.exponents.real, 1e-9)) + 1j * self.exponents.imag
        return self.filled(rates, self.b, self.c, self.d)

    def unpacked(self, x: Array) -> "Modes":
        values = x[: len(x) - self.d.size].copy().view(complex)
        rates, b, c = np.split(values, np.cumsum([len(self.b), self.b.size]))
        d = x[len(x) - self.d.size :].reshape(self.d.shape)
        return Modes(1j * rates.imag - np.exp(rates.real), b.reshape(self.b.shape), c.reshape(self.c.shape), d)

    def response(self, output: int, inputs: Array) -> tuple[Array, Array]:
        """Return one output for `inputs` (nu, ...), and the filtered inputs (modes, nu, ...) that its slopes need."""
        delayed = np.concatenate([inputs[..., :1], inputs[..., :-1]], axis=-1)
        filtered = np.array([all_pole(np.array([1, -np.exp(exponent)]), delayed) for exponent in self.exponents])
        residues = self.c[output, :, None] * self.b
        return np.tensordot(residues, filtered, 2).real + np.tensordot(self.d[output], inputs, 1), filtered

    def slopes(self, output: int, inputs: Array, filtered: Array) -> tuple[Array, Array]:
        """Return the packed coordinates that move that output, and its derivative in each."""
        c, states = self.c[output], np.einsum("mj,mj...->m...", self.b, filtered)
        poles, delayed = np.exp(self.exponents), np.concatenate([states[..., :1], states[..., :-1]], axis=-1)
        by_pole = [c[m] * pole * all_pole(np.array([1, -pole]), delayed[m]) for m, pole in enumerate(poles)]
        analytic = np.concatenate([by_pole, *(c[m] * own for m, own in enumerate(filtered)), states])
        slopes = np.empty((2 * len(analytic) + len(inputs), *states.shape[1:]))
        slopes[: -len(inputs) : 2], slopes[1 : -len(inputs) : 2] = analytic.real, -analytic.imag
        slopes[-len(inputs) :] = inputs
        slopes[: 2 * len(poles) : 2] *= self.exponents.real[:, None, None]
        is_own = np.arange(len(self.c))[:, None] == output
        moving = self.filled(1 + 1j, 1 + 1j, is_own * (1 + 1j), is_own)
        return np.flatnonzero(moving), slopes

    def filled(self, poles: Any, b: Any, c: Any, d: Any) -> Array:
        """Return packed coordinates that hold these values. Complex ones give real and imaginary parts their own."""
        values = [np.broadcast_to(new, old.shape).ravel() for new, old in zip((poles, b, c, d), self, strict=True)]
        return np.append(np.concatenate(values[:3]).astype(complex).view(float), values[3])


class ModalRegression:
    """Modes in place of the responses of rational solutions, one for each output, beside their disturbances.

    Parameters
    ----------
    delays : sequence of int
        For each input, the lag of its direct tap. The modes answer from the next one on.
    input_sizes, output_sizes : ndarray
        The units in which the modes count the signals.

    Attributes
    ----------
    work : int
        About how many numbers all solutions so far have passed over.
    """

    def __init__(
        self, solutions: Sequence[RationalSolution], delays: Sequence[int], input_sizes: Array, output_sizes: Array
    ) -> None:
        self.solutions, self.delays, self.input_sizes, self.output_sizes = solutions, delays, input_sizes, output_sizes
        self.work = 0
        timelines = [solution.regression.timeline for solution in solutions]
        self.inputs = [np.array([t.delayed(j, d) / input_sizes[j] for j, d in enumerate(delays)]) for t in timelines]
        self.nuisance = [solution.columns[:-1][solution.regression.is_disturbance] for solution in solutions]
        self.grams = [s.products[np.ix_(*[np.flatnonzero(s.regression.is_disturbance)] * 2)] for s in solutions]

    def at(self, like: Modes, x: Array) -> "ModalSolution | None":
        """Return the solution at the packed coordinates of modes `like` these, or None where rounding leaves none."""
        self.work += 4 * len(x) * sum(own[0].size for own in self.inputs)
        try:
            return ModalSolution(self, like.unpacked(x))
        except np.linalg.LinAlgError:
            return None


class ModalSolution:
    """The errors of all outputs at some modes. `loss` is -2 log evidence, with the modes taken as known."""

    def __init__(self, regression: ModalRegression, modes: Modes) -> None:
        self.regression, self.modes, self.x = regression, modes, modes.packed()
        self.fits, self._filtered, self._errors = [], [], []
        for i, solution in enumerate(regression.solutions):
            own, whitener = solution.regression, solution.regression.whitener
            response, filtered = modes.response(i, regression.inputs[i])
            errors = solution.columns[-1] - regression.output_sizes[i] * whitener.columns(response[None])[0]
            prior = solution.std[own.is_disturbance], own.penalised[own.is_disturbance]
            products = regression.grams[i], regression.nuisance[i] @ errors, float(errors @ errors)
            self.fits.append(Evidence(*products, *prior, own.rows, whitener.log_det))
            self._filtered.append(filtered)
            self._errors.append(errors)
        self.loss = sum(fit.loss for fit in self.fits)

    def charge(self, free: Array) -> float:
        """Return what tuning the coordinates `free` costs in -2 log evidence.

        The prior deviation of a mode's entries in b and in c is their own size. That of a pole is one.
        """
        modes, timeline = self.modes, self.regression.solutions[0].regression.timeline
        b, c = _entry_sizes(modes.b), _entry_sizes(modes.c.T).T
        sizes = modes.filled(1 + 1j, b, c, np.abs(modes.d).max())
        occam = laplace(self.derivatives()[1] * np.outer(sizes, sizes), free)[1]
        return occam + memory_charge(timeline, float(np.sum(-1 / modes.exponents.real)))[0]

    def derivatives(self) -> tuple[Array, Array]:
        return self._derivatives

    @cached_property
    def _derivatives(self) -> tuple[Array, Array]:
        regression, size = self.regression, len(self.x)
        # A mode's b and c can trade their sizes freely. This vague prior keeps the curvature invertible.
        gradient, curvature = np.zeros(size), np.eye(size) / 2
        for i, (fit, nuisance) in enumerate(zip(self.fits, regression.nuisance, strict=True)):
            own, slopes = self.modes.slopes(i, regression.inputs[i], self._filtered[i])
            moves = regression.output_sizes[i] * regression.solutions[i].regression.whitener.columns(slopes)
            residual = self._errors[i] - fit.std * fit.v @ nuisance
            products = moves @ moves.T, moves @ nuisance.T, moves @ residual
            terms = fit.newton_terms(np.zeros((len(own), len(fit.v))), *products)
            gradient[own] += terms[0]
            curvature[np.ix_(own, own)] += terms[1]
        self._filtered.clear()
        return gradient, curvature

    def posteriors(self, n: int, free: Array) -> list[Posterior]:
        """Return each output's posterior of n taps for each input, with the coordinates `free` as its parameters."""
        regression, inputs = self.regression, len(self.regression.delays)
        pulses = np.zeros((inputs, inputs, n + 1))
        for j, delay in enumerate(regression.delays):
            pulses[j, j, 1 + delay : 2 + delay] = 1 / regression.input_sizes[j]
        values, vectors = np.linalg.eigh(self.derivatives()[1][np.ix_(free, free)] / 2)
        deviations = np.zeros((len(free), len(values)))
        deviations[free] = vectors / np.sqrt(values)
        parameters, found = np.sum(values > 1) / len(self.fits), []
        for i, (fit, size) in enumerate(zip(self.fits, regression.output_sizes, strict=True)):
            taps, filtered = self.modes.response(i, pulses)
            own, slopes = self.modes.slopes(i, pulses, filtered)
            spread = size * slopes[..., 1:].reshape(len(own), -1).T @ deviations[own]
            count = fit.effective_parameters + parameters
            found.append(Posterior(size * taps[:, 1:].ravel(), spread, fit.noise_variance, count))
        return found


def _entry_sizes(rows: Array) -> Array:
    """Return the root mean square of each row's real and imaginary parts, as both parts of a column."""
    sizes = np.sqrt(np.mean(np.abs(rows) ** 2, axis=1, keepdims=True) / 2)
    return (1 + 1j) * sizes
