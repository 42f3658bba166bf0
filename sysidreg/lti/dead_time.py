"""Taking the dead time out of a discrete system."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from ..checks import Array
from .statespace import Realisation


class DeadTime(NamedTuple):
    """Delays before a system's inputs and behind its outputs.

    An estimate is not exactly zero during its dead time. What it shows there is moved to the first lag that
    counts, so that the static gain stays.

    Attributes
    ----------
    outputs, inputs : ndarray of int, (ny,) and (nu,)
        In samples.
    first : ndarray of int, (ny, nu)
        The first lag of each channel that counts.
    early : ndarray, (ny, nu, lags)
        The pulse response before that lag, and zero from there on.
    """

    outputs: Array
    inputs: Array
    first: Array
    early: Array

    @classmethod
    def of(cls, pulse: Array, answering: Array, held: bool) -> "DeadTime":
        """Return the longest delays that leave out none of the lags of `pulse` that are marked as `answering`."""
        count = pulse.shape[-1]
        # A held input takes one sample to show, even without dead time. A channel that never answers allows any delay.
        first = np.where(answering.any(axis=2), answering.argmax(axis=2), np.inf)
        outputs, inputs = _longest_delays(np.maximum(first - held, 0))
        # Channels that wait longer than the others keep the rest of their wait.
        first = np.minimum(first, np.add.outer(outputs, inputs) + held).astype(int)
        lags = np.arange(min(first.max(), count))
        return cls(outputs, inputs, first, np.where(lags < first[..., None], pulse[..., lags], 0.0))

    @property
    def samples(self) -> Array:
        """The dead time of each channel, (ny, nu)."""
        return np.add.outer(self.outputs, self.inputs)

    def advanced_response(self, response: Array, points: Array) -> Array:
        """Take the dead time out of the `response`, (ny, nu, points), at these values of z."""
        early = self.early @ np.vander(1 / points, self.early.shape[-1], increasing=True).T
        moved = self.early.sum(axis=2, keepdims=True) * points ** -self.first[..., None]
        return (response - early + moved) * points ** self.samples[..., None]

    def advanced_taps(self, taps: Array) -> Array:
        """Take the dead time out of taps (ny, nu, n)."""
        sums, lags = taps.cumsum(axis=2), np.arange(taps.shape[-1] - self.samples.min()) + self.samples[..., None]
        kept = np.take_along_axis(taps, np.minimum(lags, taps.shape[-1] - 1), axis=2) * (lags < taps.shape[-1])
        start = np.take_along_axis(sums, np.minimum(self.first[..., None], taps.shape[-1] - 1), axis=2)
        return np.select([lags > self.first[..., None], lags == self.first[..., None]], [kept, start])

    def advanced_system(self, system: Realisation) -> Realisation:
        """Take the dead time out of a state-space system. Its static gain then lacks the sum of `early`."""
        A, B, C, _ = system
        powers = {delay: np.linalg.matrix_power(A, delay) for delay in {*self.inputs, *self.outputs}}
        B = np.column_stack([powers[delay] @ column for delay, column in zip(self.inputs, B.T, strict=True)])
        C = np.array([row @ powers[delay] for delay, row in zip(self.outputs, C, strict=True)])
        D = np.take_along_axis(system.markov(self.samples.max() + 1), self.samples[..., None], axis=2)[..., 0]
        return Realisation(A, B, C, np.where(self.first > self.samples, 0.0, D))


def _longest_delays(allowed: Array) -> list[Array]:
    """Return the delays of the outputs and the inputs whose sums take the most of what is `allowed`, (ny, nu)."""
    (ny, nu), (rows, columns) = allowed.shape, np.nonzero(np.isfinite(allowed))
    sums = np.hstack([np.eye(ny)[rows], np.eye(nu)[columns]])
    # Of equally good choices, these small costs take the one that needs the fewest states, and then delay the inputs.
    costs = np.repeat([1.001, 1], [ny, nu]) / (2 * (ny + nu))
    # The corners of this linear program are whole numbers.
    delays = optimize.linprog(costs - sums.sum(axis=0), sums, allowed[rows, columns]).x
    return np.split(delays.round().astype(int), [ny])
