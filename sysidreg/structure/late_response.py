"""A response that a model has missed, such as an echo, shows as a peak between its residual and an earlier input."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from ..checks import Array

# In standard deviations. A white residual reaches this at one of a thousand lags on under 1 % of records.
_PEAK = 4.5


class LateResponse(NamedTuple):
    source: int
    lag: int


def find_late_response(residuals: Array, inputs: Array, lags: range) -> LateResponse | None:
    """Return the input and the lag that correlate most with a white residual, if they do so significantly.

    `residuals` is (experiments, samples), and `inputs` is (nu, experiments, samples). The lags end at half of that.
    """
    lags = range(lags.start, min(lags.stop, residuals.shape[1] // 2))
    if not lags:
        return None
    inputs = inputs - inputs.mean(axis=-1, keepdims=True)
    size = fft.next_fast_len(residuals.shape[1] + lags.stop, real=True)
    spectra = np.sum(fft.rfft(residuals, size) * fft.rfft(inputs, size).conj(), axis=1)
    peaks = np.abs(fft.irfft(spectra, size)[:, lags.start : lags.stop])
    peaks /= np.linalg.norm(inputs, axis=(1, 2))[:, None] * residuals.std() + 1e-290
    source, index = np.unravel_index(peaks.argmax(), peaks.shape)
    return LateResponse(int(source), lags[index]) if peaks.max() > _PEAK else None
