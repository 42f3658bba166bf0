"""One output's experiments on a common time axis, from which whitened and lagged columns are cut."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, linalg, signal

from ..checks import Array
from .design import Experiment
from .noise import HIGHEST_NOISE_ORDER, autocovariance


class Timeline:
    """Experiments side by side, each padded to one length. A signal on it has the shape (experiments, length).

    Every signal rests during the first `margin` samples. The known inputs before an experiment come next, and the
    experiment starts at `start`. The rows of a regression are the samples from `start` on, experiment after
    experiment, with zeros where one has ended.

    Parameters
    ----------
    reach : int
        The longest lag that a column may have.
    """

    def __init__(self, experiments: Sequence[Experiment], reach: int, offset: bool) -> None:
        self.experiments, self.reach, self.offset = experiments, reach, offset
        self.lengths = np.array([len(experiment.y) for experiment in experiments])
        self.count, self.width = int(self.lengths.sum()), int(self.lengths.max())
        histories = list(map(_history, experiments))
        self.margin = reach + HIGHEST_NOISE_ORDER + 1
        self.start = self.margin + max(map(len, histories))
        self.measured = np.arange(self.width) < self.lengths[:, None]
        self.y_centre = offset * sum(experiment.y.sum() for experiment in experiments) / self.count
        self.u_centre = offset * histories[0][0]
        self.y = self.placed([experiment.y - self.y_centre for experiment in experiments])
        self.u = np.empty((len(self.u_centre), *self.y.shape))
        for index, (experiment, history) in enumerate(zip(experiments, histories, strict=True)):
            first, stop = self.start - len(history), self.start + len(experiment.y)
            self.u[:, index, :first], self.u[:, index, stop:] = history[0][:, None], experiment.u[-1][:, None]
            self.u[:, index, first:stop] = np.concatenate([history, experiment.u]).T
        self.u -= self.u_centre[:, None, None]
        # A pulse at the start of an experiment stands for all that is not known of its past.
        unknown = [index for index, experiment in enumerate(experiments) if not experiment.has_known_past]
        self.pulses = np.zeros((len(unknown), *self.y.shape))
        self.pulses[range(len(unknown)), unknown, self.start] = 1.0

    def placed(self, parts: Sequence[Array]) -> Array:
        """Return signals that are zero outside the experiments, from each experiment's samples on the last axis."""
        signals = np.zeros((*parts[0].shape[:-1], len(parts), self.start + self.width))
        for index, part in enumerate(parts):
            signals[..., index, self.start : self.start + part.shape[-1]] = part
        return signals

    def apart(self, parts: Sequence[Array]) -> Array:
        """Return signals that are each zero outside one experiment, from some rows of samples for each."""
        signals = np.zeros((sum(map(len, parts)), *self.y.shape))
        first = 0
        for index, part in enumerate(parts):
            signals[first : (first := first + len(part)), index, self.start : self.start + part.shape[1]] = part
        return signals

    def split(self, values: Array) -> list[Array]:
        """Return each experiment's samples of a signal."""
        return [part[self.start : self.start + length] for part, length in zip(values, self.lengths, strict=True)]

    def rows(self, signals: Array) -> Array:
        """Return the measured samples of signals, experiment after experiment."""
        return signals[..., self.start :][..., self.measured]

    def responses(self, taps: Array, inputs: Array | None = None) -> Array:
        """Return the response to each input, or to other signals in their place, from the steady state."""
        inputs = self.u if inputs is None else inputs
        length, level = inputs.shape[-1], inputs[..., :1]
        size = fft.next_fast_len(length + min(taps.shape[1], length), real=True)
        spectra = fft.rfft(inputs - level, size) * fft.rfft(taps[:, None, :length], size)
        return fft.irfft(spectra, size)[..., :length] + level * taps.sum(axis=1)[:, None, None]

    def lagged_means(self, n: int) -> Array:
        """Return the mean of each input over the rows, at the lags 0 to n - 1."""
        sums = np.concatenate([self.u[..., :1].repeat(n, axis=-1), self.u], axis=-1).cumsum(axis=-1)
        before = n + self.start - 1 - np.arange(n)
        parts = [sums[:, index, before + length] - sums[:, index, before] for index, length in enumerate(self.lengths)]
        return np.sum(parts, axis=0) / self.count

    def delayed(self, source: int, delay: int) -> Array:
        u = self.u[source]
        return np.concatenate([u[:, :1].repeat(delay, axis=1), u], axis=1)[:, : u.shape[1]] if delay else u

    def lagged(self, signals: Array, first: int | None = None) -> Array:
        """Return a view of contiguous signals by signal, lag, experiment and sample, from `start` or `first` on."""
        first, (across, down, step) = self.start if first is None else first, signals.strides
        shape = (len(signals), self.margin, len(self.lengths), signals.shape[-1] - first)
        return np.ndarray(shape, float, signals, first * step, (across, -step, down, step))

    def convolved(self, signals: Array, which: Array, lags: Array, weights: Array) -> Array:
        """Return the weighted sum of the signals `which` at the `lags`."""
        total, parts = np.empty(self.y.shape), self.lagged(signals, self.margin)[which, lags]
        total[:, self.margin :] = (weights @ parts.reshape(len(parts), -1)).reshape(len(total), -1)
        total[:, : self.margin] = total[:, self.margin, None]
        return total


class Whitener:
    """Turns signals into columns on which the noise e / polynomial(q) is white, exactly and on all rows.

    The noise keeps its variance, which is `gain` times that of e. So a prior means the same under any noise model.
    """

    def __init__(self, timeline: Timeline, polynomial: Array) -> None:
        self.timeline, self.polynomial, self.order = timeline, polynomial, len(polynomial) - 1
        self.gain, self.log_det, self.filter = 1.0, 0.0, polynomial
        if self.order:
            # The first rows lack the earlier noise that the filter needs, so their covariance whitens them.
            covariance = autocovariance(polynomial, self.order)
            factor, self.gain = np.linalg.cholesky(linalg.toeplitz(covariance)), float(covariance[0])
            self.filter, self._head = math.sqrt(self.gain) * polynomial, math.sqrt(self.gain) * np.linalg.inv(factor).T
            head = np.sum(timeline.measured[:, : self.order] * np.log(factor.diagonal()))
            self.log_det = float(2 * head - timeline.count * math.log(self.gain))

    def columns(self, signals: Array, which: Array | None = None, lags: Array | int = 0) -> Array:
        """Return the columns, as rows, of the signals `which` at the `lags`. Left out, it is all of them at lag 0."""
        timeline, which = self.timeline, np.arange(len(signals)) if which is None else which
        if self.order:
            white = np.convolve(signals.ravel(), self.filter)[: signals.size].reshape(signals.shape)
            columns = timeline.lagged(white)[which, lags]
            columns[..., : self.order] = timeline.lagged(signals)[which, lags, :, : self.order] @ self._head
        else:
            columns = timeline.lagged(signals)[which, lags]
        if timeline.count < timeline.measured.size:
            columns *= timeline.measured
        return columns.reshape(len(which), -1)

    def transposed(self, signals: Array) -> Array:
        """Apply the transpose of the whitening filter."""
        if not self.order:
            return signals
        return np.correlate(signals.ravel(), self.filter, "full")[-signals.size :].reshape(signals.shape)


def all_pole(denominator: Array, signals: Array) -> Array:
    """Filter by 1 / denominator along the last axis, starting in the steady state of the first sample."""
    level = signals[..., :1]
    # The floor keeps a decaying response clear of subnormal numbers, which are slow.
    filtered = signal.lfilter([1.0], denominator, signals - (level - 1e-60))
    filtered += level / denominator.sum()
    return filtered


def _history(experiment: Experiment) -> Array:
    """Return the inputs before an experiment, from the last sample at which they still rested."""
    moved = np.flatnonzero(np.any(experiment.before != experiment.before[0], axis=1))
    return experiment.before[moved[0] - 1 :] if len(moved) else experiment.before[-1:]
