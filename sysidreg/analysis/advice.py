"""What to know about a record before estimating from it."""

import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import signal

from ..checks import Array
from ..data.record import iddata, require_iddata
from ..data.signals import CHUNK
from ..frozen import Frozen
from ..lti.filters import stabilised
from ..models.scoring import spared_samples
from ..structure.dead_time import find_dead_times
from ..structure.lagged import LaggedFit
from ..threads import single_blas_thread

_LEAST_SAMPLES = 50
_HIGHEST_ORDER = 50
# A test must pass this significance and remove this share of the error, since long records make anything significant.
_SIGNIFICANCE, _LEAST_SHARE = 1e-3, 0.02


class Finding(NamedTuple):
    """A statement about a channel's "excitation", "offset", "drift", "feedback", "nonlinearity" or "delay"."""

    topic: str
    channel: str
    is_problem: bool
    text: str


class Advice(Frozen):
    """The result of `advice`. It prints as text.

    Attributes
    ----------
    findings : tuple of Finding
    problems : tuple of str
        The topics that need attention.
    """

    findings: tuple[Finding, ...]

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(finding.topic for finding in self.findings if finding.is_problem))

    def __repr__(self) -> str:
        lines = []
        for topic in dict.fromkeys(finding.topic for finding in self.findings):
            lines.append(topic.capitalize())
            for finding in (finding for finding in self.findings if finding.topic == topic):
                mark = "  ! " if finding.is_problem else "    "
                lines += textwrap.wrap(finding.text, 100, initial_indent=mark, subsequent_indent="    ")
        return "\n".join(lines)


@single_blas_thread()
def advice(data: iddata) -> Advice:
    """Check a record for poor excitation, offsets, drift, feedback and nonlinearity, and say what to do.

    Examples
    --------
    >>> u = np.random.default_rng(0).standard_normal(1000)
    >>> advice(iddata(np.tanh(signal.lfilter([0, 1], [1, -0.5], u)), u)).problems
    ('nonlinearity',)
    """
    longest = max(map(len, require_iddata(data).experiments))
    if longest < _LEAST_SAMPLES:
        raise ValueError(f"{longest} samples are too few for advice, which needs a record of {_LEAST_SAMPLES}.")
    y, u = (np.concatenate([getattr(part, name) for part in data.experiments]) for name in "yu")
    findings = [*_excitation(data, u), *_offsets(data, y, u)]
    inputs, outputs = np.flatnonzero(np.ptp(u, axis=0)).tolist(), np.flatnonzero(np.ptp(y, axis=0)).tolist()
    for i, name in enumerate(data.output_names):
        if i not in outputs:
            findings.append(Finding("excitation", name, True, f"{name} is constant. Check the column and the sensor."))
        elif inputs:
            single = data[:, i, inputs]
            delays = find_dead_times(single, 0)
            findings += [_drift(single), *_feedback_and_nonlinearity(single, delays), _delay(single, delays)]
    return Advice._from_fields(findings=tuple(findings))


def _excitation(data: iddata, u: Array) -> Iterator[Finding]:
    longest = max(data.experiments, key=len)
    lags = min(_HIGHEST_ORDER, len(longest) // 4)
    for j, name in enumerate(data.input_names):
        records = [part.u[:, j] for part in data.experiments]
        if not any(map(np.ptp, records)):
            stepped = any(np.any(part.inputs_before(1)[0, j] != part.u[0, j]) for part in data.experiments)
            text = (
                "steps once, at the start. That shows the gain and the slow dynamics, and little else."
                if stepped
                else "is constant, so its effect cannot be estimated. If it stepped at the first sample, give the "
                "level before as iddata(..., past=level)."
            )
            yield Finding("excitation", name, True, f"{name} {text}")
            continue
        order = LaggedFit([[z, z] for z in records], [range(lags)]).rank(1e-7)
        changes = sum(np.count_nonzero(np.diff(z)) for z in records)
        frequencies, power = signal.welch(longest.u[:, j], nperseg=min(len(longest), 4096))
        edge = 2 * frequencies[np.searchsorted(np.cumsum(power), 0.99 * power.sum())]
        where = f"{edge * math.pi / data.Ts:.3g} rad/s, " if data.Ts else ""
        text = f"{name} has 99 % of its power below {where}{100 * edge:.3g} % of the Nyquist frequency."
        if order < lags:
            text += f" It is persistently exciting of order {order} only: an input's model can have no more parameters."
        elif changes < 4:
            text += f" It changes only {changes} times, which shows the gain and the slow dynamics, and little else."
        elif edge < 0.02:
            text += " The record is oversampled, or the input too slow to show fast dynamics."
        poor = order < min(lags, 20) or changes < 4 or edge < 0.02
        yield Finding("excitation", name, bool(poor), text + " See idinput for richer signals." * bool(poor))
    moving = np.flatnonzero(np.ptp(u, axis=0))
    correlation = np.triu(np.corrcoef(u[:, moving].T), 1) if len(moving) > 1 else np.zeros((0, 0))
    for a, b in np.argwhere(np.abs(correlation) > 0.9):
        first, second = (data.input_names[moving[k]] for k in (a, b))
        text = f"{first} and {second} move together (correlation {correlation[a, b]:.2f}), so their effects are hard"
        yield Finding("excitation", first, True, f"{text} to tell apart. Excite them independently.")


def _offsets(data: iddata, y: Array, u: Array) -> Iterator[Finding]:
    channels = zip(data.output_names + data.input_names, [*y.T, *u.T], strict=True)
    shifted = [f"{name} ({z.mean():.4g})" for name, z in channels if abs(z.mean()) > 0.5 * z.std()]
    text = (
        f"The mean is far from zero for {', '.join(shifted)}. The estimators fit the offset, so there is no need "
        "to detrend; exported systems describe deviations from the operating point."
    )
    yield Finding("offset", "", False, text if shifted else "All means are near zero.")


def _drift(data: iddata) -> Finding:
    """Explain the output by fast taps and slow lags of the inputs, and see what a trend or an integrator adds."""
    name, longest = data.output_names[0], max(map(len, data.experiments))
    poles = np.exp(-1 / np.geomspace(2, max(longest / 10, 3), 7))
    taps, experiments = range(max(min(30, longest // (10 * data.nu)), 1)), []
    for part in data.experiments:
        u, time = (part.u - part.inputs_before(1)).T, np.linspace(-1, 1, len(part))
        slow = np.vstack([signal.lfilter([1 - pole], [1, -pole], u) for pole in poles])
        signals = [part.y[:, 0], *u, *slow, time, time**2, *u.cumsum(axis=1)]
        experiments.append([z[spared_samples(part, longest // 8) :] for z in signals])
    base = data.nu * (1 + len(poles))
    fit = LaggedFit(experiments, [taps] * data.nu + [range(1)] * (base + 2))
    trend, integral = fit.improvement(base, base + 2), fit.improvement(base + 2)
    if integral.share > 0.7 and fit.improvement(base).share_of_target > 1e-3:
        text = "follows the integral of an input, or settles too slowly for this record. Try a model that integrates."
        return Finding("drift", name, True, f"{name} {text}")
    if trend.share > 0.3 and trend.share_of_target > 5e-3:
        text = f"{name} drifts: a slow trend that the inputs do not explain holds {100 * trend.share_of_target:.2g} %"
        return Finding("drift", name, True, f"{text} of its variance. Use data.detrend('linear'), or a noise model.")
    return Finding("drift", name, False, f"{name} shows no drift.")


def _feedback_and_nonlinearity(data: iddata, delays: list[int]) -> Iterator[Finding]:
    """Fit a long ARX model, and test what its errors tell of later inputs and what powers tell of its errors."""
    name, longest = data.output_names[0], max(map(len, data.experiments))
    order = int(np.clip(longest // (15 * (1 + data.nu)), 2, 20))
    spans = [range(max(delay - order // 2, 0), max(delay - order // 2, 0) + order + 1) for delay in delays]
    lags = [range(1, order + 1), *spans]
    records = [np.vstack([part.y.T, part.u.T]) for part in data.experiments]
    centre, scale = (reduce(np.hstack(records), axis=1)[:, None] for reduce in (np.mean, np.std))
    records = [(rows - centre) / scale for rows in records]
    arx = LaggedFit([[rows[0], *rows] for rows in records], lags)
    (feedback, *numerators), error, _ = arx.solve(len(lags))
    A, stable = np.append(1.0, -feedback), stabilised(np.append(1.0, -feedback), 1 - 1 / longest)
    with_errors, with_powers = [], []
    for y, *inputs in records:
        drives = [np.pad(b, (span.start, 0)) for b, span in zip(numerators, spans, strict=True)]
        drive = np.sum([signal.lfilter(b, 1, u - u[0]) for b, u in zip(drives, inputs, strict=True)], axis=0)
        linear = signal.lfilter([1.0], stable, drive)
        linear += np.mean(y - linear)
        with_errors.append([z[arx.reach :] for z in (*inputs, signal.lfilter(A, 1, y) - drive)])
        with_powers.append([y, y, *inputs, linear, *(z**power for z in (*inputs, linear) for power in (2, 3))])

    if error < 1e-8 * arx.products[0, 0]:
        text = "follows from the inputs without noise: simulated data, or feedback with no outside excitation."
        yield Finding("feedback", name, False, f"{name} {text}")
    else:
        yield from _feedback(data, with_errors, order)

    recent = [range(order + 1)]
    test = LaggedFit(with_powers, lags + recent + [span for span in spans + recent for _ in (2, 3)])
    gain = test.improvement(len(lags) + 1)
    found = gain.p_value < _SIGNIFICANCE and gain.share > _LEAST_SHARE and gain.share_of_target > 1e-7
    text = f"{name} shows no sign of nonlinearity."
    if found:
        text = f"{name} looks nonlinear: powers of the signals remove {100 * gain.share:.0f} % of a linear model's"
        text += " error. Try nlhw or lolimot, or a smaller amplitude."
    elif all(len(np.unique(u[:CHUNK])) <= 2 for rows in records for u in rows[1:]):
        text += " An input with two levels cannot reveal one at the input, though."
    yield Finding("nonlinearity", name, bool(found), text)


def _feedback(data: iddata, experiments: list[list[Array]], order: int) -> Iterator[Finding]:
    """In open loop, the output's noise says nothing about later inputs."""
    name, lags, closed = data.output_names[0], [range(1, order + 1)] * (data.nu + 1), []
    for j, source in enumerate(data.input_names):
        gain = LaggedFit([[signals[j], *signals] for signals in experiments], lags).improvement(data.nu)
        closed += [source] if gain.p_value < _SIGNIFICANCE and gain.share > _LEAST_SHARE else []
    text = (
        f"{name} seems to be fed back to {', '.join(closed)}. That biases spa, etfe, oe and FIR models under "
        "coloured noise. Use a model of the noise too: arx of high order, armax or bj."
    )
    yield Finding("feedback", name, bool(closed), text if closed else f"{name} shows no sign of feedback.")


def _delay(data: iddata, delays: list[int]) -> Finding:
    each = ", ".join(f"{source} with nk = {delay}" for source, delay in zip(data.input_names, delays, strict=True))
    doubt = " nk = 0 is direct feedthrough, or else feedback that acts within the sample." * (0 in delays)
    return Finding("delay", data.output_names[0], False, f"{data.output_names[0]} answers {each}.{doubt}")
