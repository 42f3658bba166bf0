"""Checks that a record can support an estimate at all."""

import numpy as np

from ..checks import Array, warn
from .record import iddata, require_iddata
from .signals import CHUNK


def require_input(data: iddata) -> iddata:
    """Return the record, unless it is a time series."""
    if not require_iddata(data).nu:
        raise ValueError(
            "This needs an input, and the record has none. Give one as sr.iddata(y, u, Ts), or model the time series "
            "with sr.ar(data, na) or sr.armax(data, na, 0, nc)."
        )
    return data


def require_informative(data: iddata, least_samples: int = 10, *, needs_input: bool = True) -> None:
    """Raise for too few samples, or an input that is missing or constant; warn of a constant output or collinearity."""
    if needs_input:
        require_input(data)
    if len(require_iddata(data)) < least_samples:
        raise ValueError(f"{len(data)} samples are too few; this estimate needs at least {least_samples}.")
    inputs = [part.with_history().u for part in data.experiments]
    moving = np.any([_varies(u, part.past) for u, part in zip(inputs, data.experiments, strict=True)], axis=0)
    for name in np.array(data.input_names)[~moving]:
        raise ValueError(
            f"The input {str(name)!r} is constant, so its effect cannot be estimated. If it stepped at the first "
            "sample, give the level before as iddata(..., past=level); otherwise leave the input out with "
            "data[:, :, inputs], or excite it (see idinput)."
        )
    for name in np.array(data.output_names)[~np.any([_varies(p.y, None) for p in data.experiments], axis=0)]:
        warn(f"The output {str(name)!r} is constant, so the model has no dynamics. Check the column and sensor.")
    if data.nu > 1:
        _warn_if_collinear(data)


def _varies(signals: Array, level: Array | None) -> Array:
    low, high = signals.min(axis=0), signals.max(axis=0)
    if level is not None:
        low, high = np.minimum(low, level), np.maximum(high, level)
    return high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))


def _warn_if_collinear(data: iddata) -> None:
    stride = len(data) // CHUNK + 1
    samples = np.concatenate([np.vstack([p.inputs_before(1), p.u[::stride]]) for p in data.experiments])
    samples -= samples.mean(axis=0)
    norms = np.linalg.norm(samples, axis=0)
    if norms.all():
        values, vectors = np.linalg.eigh(samples.T @ samples / np.outer(norms, norms))
        if values[0] < 1e-6:
            names = [name for name, part in zip(data.input_names, vectors[:, 0], strict=True) if abs(part) > 0.01]
            warn(
                f"The inputs {', '.join(names)} are collinear, so the data cannot tell their effects apart. "
                "Excite them independently, or leave one out."
            )
