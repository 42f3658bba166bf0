"""Regularized FIR estimation from samples as they arrive."""

from itertools import accumulate
from typing import Any

import numpy as np

from ..checks import Array, flag, warn, whole_number, whole_numbers
from ..data.signals import channel_levels
from ..models.report import Report
from ..priors import Unpenalised, as_priors
from ..regression.forgetting import RunningStatistics
from ..regression.posterior import Posterior
from ..regression.solver import Block, Regression, Solution
from ..regression.tuning import solve, tune
from ..threads import single_blas_thread
from .model import FIR

_MOST_TAPS = 2000
_LEAST_ROWS = 8
# By default, the hyperparameters are retuned once this share of the remembered samples is new.
_STALE = 0.1


class recursive_fir:
    """Estimate a kernel-regularized FIR model online, in constant time and memory for each sample.

    Parameters
    ----------
    n : int
        The number of taps, at lags 0 to n - 1.
    Ts : float, optional
    nu, ny : int
        The numbers of inputs and outputs.
    nk, kernel, offset
        As for `firreg`, with one kernel in place of "auto" and without negative lags.
    forgetting : float
        From 0.9 to 1: the weight that a sample keeps at each step, so that about 1 / (1 - forgetting) samples are
        remembered. The prior is never forgotten, and neither are the taps of an input while it rests.
    retune : int, optional
        The samples after which the hyperparameters are tuned again. Left out, a tenth of those remembered.
    past : float or array_like, optional
        The level at which the input rested before the first sample. Left out, the first n - 1 samples only fill
        the taps.
    **labels
        Names and units, as for `iddata`.

    Examples
    --------
    >>> import sysidreg as sr
    >>> u = sr.idinput(500, "prbs", seed=0)
    >>> y = np.convolve(u, 0.5 ** np.arange(20))[:500] + np.random.default_rng(0).normal(0, 0.05, 500)
    >>> online = sr.recursive_fir(20, forgetting=0.995)
    >>> online.update(y[:400], u[:400])
    >>> for output, command in zip(y[400:], u[400:]):
    ...     online.update(output, command)
    >>> round(online.model().dcgain(), 1)
    2.0
    """

    def __init__(
        self,
        n: int,
        Ts: float | None = None,
        *,
        nu: int = 1,
        ny: int = 1,
        nk: Any = 0,
        kernel: Any = "TC",
        offset: bool = True,
        forgetting: float = 1.0,
        retune: int | None = None,
        past: Any = None,
        **labels: Any,
    ) -> None:
        n, nu, ny = whole_number(n, "n", 1), whole_number(nu, "nu", 1), whole_number(ny, "ny", 1)
        lags = [range(delay, n) for delay in whole_numbers(nk, "nk", nu)]
        if not all(lags):
            raise ValueError(f"n = {n} leaves no taps after the delay nk = {nk}. Raise n.")
        if n * nu > _MOST_TAPS:
            raise ValueError(f"{n} taps on {nu} inputs pass the limit of {_MOST_TAPS} in all. Sample more slowly.")
        if not (isinstance(forgetting, int | float | np.floating) and 0.9 <= forgetting <= 1):
            raise ValueError(f"forgetting must lie between 0.9 and 1, not {forgetting}. 0.999 remembers 1000 samples.")
        self._blank = FIR.from_coefficients(np.zeros((ny, nu, n)), Ts, **labels)
        self._folded = RunningStatistics.empty(lags, ny, flag(offset, "offset"), float(forgetting))
        self._blocks = [Block(prior, len(span)) for prior, span in zip(as_priors(kernel, nu), lags, strict=True)]
        self._blocks += [Block(Unpenalised(), 1)] * self._folded.offset
        self._least_rows = _LEAST_ROWS + sum(prior.start_factor(size).free for prior, size in self._blocks)
        if self._least_rows * (1 - forgetting) >= 1:
            raise ValueError(
                "So short a memory cannot determine the unpenalised taps. Raise forgetting, or use a kernel."
            )
        self._retune = None if retune is None else whole_number(retune, "retune", 1)
        self._coordinates: list[Array | None] = [None] * ny
        self._latest: RunningStatistics | None = None
        self._samples = self._filled = self._due = 0
        self._moved = np.zeros(nu, dtype=bool)
        # Samples wait here behind their history. A block is short beside the memory, so that a rest is noticed in time.
        self._buffer = np.zeros((n - 1 + int(min(max(0.125 / (1 - forgetting + 1e-9), 8), 256)), nu + ny))
        self.restart(past)

    @property
    def samples(self) -> int:
        """The number of samples received."""
        return self._samples

    @property
    def ready(self) -> bool:
        """Whether every input has moved, and enough samples have arrived for an estimate."""
        waiting = self._buffer[: self._filled, : self._blank.nu]
        moved = self._moved | np.any(waiting != waiting[:1], axis=0)
        return bool(moved.all()) and self._current().weight >= self._least_rows

    def update(self, y: Any, u: Any) -> None:
        """Take the output and the input of one sample, or blocks of them with samples in rows."""
        nu = self._blank.nu
        outputs, inputs = _as_rows(y, "y", self._blank.ny), _as_rows(u, "u", nu)
        if len(outputs) != len(inputs):
            raise ValueError(
                f"y has {len(outputs)} samples and u has {len(inputs)}. Give nu and ny for several channels."
            )
        samples = np.concatenate([inputs, outputs], axis=1)
        if not np.abs(samples).max(initial=0.0) < 1e140:
            bad = np.flatnonzero(~np.all(np.abs(samples) < 1e140, axis=1))[0]
            raise ValueError(
                f"Sample {self._samples + bad} is NaN or infinite, so nothing of this call was used. Leave it out, "
                "and call restart() to mark the gap."
            )
        self._samples += len(samples)
        while len(samples):
            taken, samples = samples[: (room := len(self._buffer) - self._filled)], samples[room:]
            self._buffer[self._filled : self._filled + len(taken)] = taken
            self._filled += len(taken)
            self._latest = None
            if len(taken) == room:
                self._fold()

    def restart(self, past: Any = None) -> None:
        """Mark a gap in the samples. What was learnt is kept, and no regressor will span the gap."""
        levels = None if past is None else channel_levels(past, self._blank.nu, "past")
        self._latest = None
        if self._filled >= self._blank.n:
            self._fold()
        self._filled = 0
        if levels is not None:
            self._filled = self._blank.n - 1
            self._buffer[: self._filled, : len(levels)] = levels

    def model(self, *, retune: bool = False) -> FIR:
        """Return the estimate from all samples so far. Until `ready`, that is a model of zeros, with a warning.

        ``retune=True`` tunes the hyperparameters now, whether or not that is due.
        """
        if not self.ready:
            warn("There is no estimate yet, so the model is zero: too few samples, or a constant input. See .ready.")
            return self._blank
        statistics = self._current()
        if due := flag(retune, "retune") or self._samples >= self._due:
            self._due = self._samples + (self._retune or int(_STALE * statistics.weight))
        with single_blas_thread():
            return self._as_model(statistics, [self._solve(statistics, i, due) for i in range(self._blank.ny)])

    def __repr__(self) -> str:
        facts = f"forgetting {self._folded.forgetting:g}, {self._samples} samples"
        return f"recursive_fir{repr(self._blank).removeprefix('FIR')}, {facts}"

    def _current(self) -> RunningStatistics:
        """Return the statistics with the waiting samples. Asking for them never changes a later result."""
        if self._latest is None:
            waiting = self._buffer[: self._filled]
            self._latest = self._folded.with_samples(waiting) if len(waiting) >= self._blank.n else self._folded
        return self._latest

    def _fold(self) -> None:
        reach, inputs = self._blank.n - 1, self._buffer[: self._filled, : self._blank.nu]
        with single_blas_thread():
            self._folded = self._current()
        self._moved |= np.any(inputs != inputs[0], axis=0)
        self._buffer[:reach] = self._buffer[self._filled - reach : self._filled]
        self._filled = reach

    def _solve(self, statistics: RunningStatistics, output: int, retune: bool) -> Solution:
        regression, last = Regression(statistics.of_output(output), self._blocks), self._coordinates[output]
        if not retune:
            return solve(regression, last)
        # Hyperparameters that once switched the taps off have no gradient to come back on, so a fresh start competes.
        rivals = [tune(regression, start=start) for start in ([None] if last is None else [None, last])]
        solution = min(rivals, key=lambda rival: rival.loss)
        self._coordinates[output] = solution.x
        return solution

    def _as_model(self, statistics: RunningStatistics, solutions: list[Solution]) -> FIR:
        blank, posteriors = self._blank, list(map(Posterior.at, solutions))
        taps = np.zeros(blank.taps.shape)
        spread = np.zeros((*taps.shape, max(posterior.spread.shape[1] for posterior in posteriors)))
        for i, posterior in enumerate(posteriors):
            for j, (span, stop) in enumerate(zip(statistics.lags, accumulate(map(len, statistics.lags)), strict=True)):
                taps[i, j, span.start :] = posterior.mean[stop - len(span) : stop]
                spread[i, j, span.start :, : posterior.spread.shape[1]] = posterior.spread[stop - len(span) : stop]
        levels = np.array([posterior.mean[-1] * statistics.offset for posterior in posteriors])
        offset = levels + statistics.centre[blank.nu :] - taps.sum(axis=2) @ statistics.centre[: blank.nu]
        noise_variance = np.array([posterior.noise_variance for posterior in posteriors])
        described = [dict(zip(blank.input_names, solution.describe(), strict=False)) for solution in solutions]
        report = Report(
            method="recursive_fir",
            n=blank.n,
            nk=[span.start for span in statistics.lags],
            forgetting=statistics.forgetting,
            samples=self._samples,
            remembered_samples=statistics.weight,
            input_levels=statistics.centre[: blank.nu].copy(),
            effective_parameters=np.array([posterior.effective_parameters for posterior in posteriors]),
            noise_variance=noise_variance,
            outputs={name: {"hyperparameters": own} for name, own in zip(blank.output_names, described, strict=True)},
        )
        return blank._replace(taps=taps, spread=spread, offset=offset, noise_variance=noise_variance, report=report)


def _as_rows(values: Any, name: str, channels: int) -> Array:
    rows = np.asarray(values)
    if rows.dtype.kind not in "fiub":
        raise TypeError(
            f"{name} must hold real numbers, not {type(values).__name__}. For a record, pass data.y, data.u."
        )
    if rows.ndim > 2 or (rows.shape[-1:] != (channels,) and (channels > 1 or rows.ndim == 2)):
        raise ValueError(
            f"{name} has the shape {rows.shape}, but n{name} = {channels}. Give one value for each channel, with "
            "samples in rows."
        )
    return rows.reshape(-1, channels).astype(float, copy=False)
