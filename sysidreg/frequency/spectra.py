"""Frequency responses straight from the data, without a model."""

import itertools
import math
from typing import Any

import numpy as np
from scipy import fft, ndimage

from ..checks import Array, whole_number
from ..data.record import iddata
from ..data.refilling import measured_share, refilled
from ..data.suitability import require_informative
from ..models.responses import FrequencyResponse, as_frequencies
from ..models.spectrum import Spectrum
from ..structure.lagged import covariances

_WIDEST_DEFAULT_WINDOW = 4096
# A line counts as excited down to this share of the strongest one's power.
_LEAST_POWER = 1e-10


class SpectralEstimate(FrequencyResponse):
    """The result of `spa` or `etfe`: a frequency response with its band, `to_frd` and `plot`.

    Attributes
    ----------
    noise_spectrum, noise_spectrum_std : ndarray, (ny, points)
        The spectrum of what the inputs do not explain, which is all of a time series.
        White noise of variance v has the level v Ts.
    coherence : ndarray, (ny, points)
        The share of each output's power that the inputs explain.
    method : {"spa", "etfe"}
    window : int
        The width of the lag window of `spa`, or the number of lines that `etfe` pooled.
    """

    noise_spectrum: Array
    noise_spectrum_std: Array
    coherence: Array
    method: str
    window: int

    def spectrum(self) -> Spectrum:
        """Return `noise_spectrum` with its band, as a linear model's `spectrum` does."""
        mean, std = self.noise_spectrum, self.noise_spectrum_std
        return Spectrum._from_fields(omega=self.omega, mean=mean, std=std, source=self.source)

    def plot(self, ax: Any = None, *, confidence: float = 0.95, label: str | None = None) -> Any:
        """Draw a Bode plot with bands, or the spectrum of a time series, and return the figure."""
        draw = super().plot if self.source.nu else self.spectrum().plot
        return draw(ax, confidence=confidence, label=label)

    def _is_raw(self) -> bool:
        return self.method == "etfe"


def spa(data: iddata, window: int | None = None, omega: Any = None) -> SpectralEstimate:
    """Estimate the frequency response and the noise spectrum by Blackman and Tukey's method.

    Parameters
    ----------
    data : iddata
        Taken in open loop: feedback biases the result. Without inputs there is only the spectrum.
    window : int, optional
        The width of the Hann lag window. It resolves about 2 pi / window rad/sample; a wider one is noisier.
        Left out, it is chosen by generalised cross-validation.
    omega : array_like, optional
        Frequencies in rad/s. By default at least 128, evenly spaced up to the Nyquist frequency.

    Examples
    --------
    >>> from sysidreg.plants.banks import Plant
    >>> data = Plant([0, 1], [1, -0.5]).record(5000, snr=20, excitation="white", seed=0)
    >>> spa(data, omega=[0.01, np.pi / 3]).magnitude.round(1)
    array([[[2. , 1.2]]])
    """
    require_informative(data, 20, needs_input=False)
    signals, scale = _standardised(data)
    longest = max(rows.shape[1] for rows in signals)
    widest = min(longest // 3, _WIDEST_DEFAULT_WINDOW) if window is None else whole_number(window, "window", 2)
    if widest >= longest:
        raise ValueError(f"window = {widest} is as long as the record. Take about a tenth of its {longest} samples.")
    products = covariances(signals, widest)
    window = _best_window(signals, products, data.ny) if window is None else widest
    step, tapered = data.Ts or 1.0, _tapered(products, window)
    if omega is None:
        points = max(128, 2 * window)
        omega, spectra = np.arange(1, points + 1) * math.pi / points / step, _on_grid(tapered, 2 * points)[1:]
    else:
        omega = as_frequencies(omega)
        if np.abs(omega).max() * step > math.pi * (1 + 1e-9):
            raise ValueError(f"omega passes the Nyquist frequency, {math.pi / step:.6g}. Give it in rad/s.")
        spectra = np.array([tapered @ np.exp(-1j * w * step * np.arange(-window, window + 1)) for w in omega])
    # The Hann window's squares sum to 3/4 of its width.
    averages = len(data) / (0.75 * window)
    return _estimate(data, "spa", window, omega, spectra, scale, averages)


def etfe(data: iddata, smoothing: int | None = None) -> SpectralEstimate:
    """Return the empirical transfer function estimate: the ratio of the output's and the input's Fourier transform.

    Where the data have a `period`, whole periods are averaged, and there is no leakage. Frequencies that the
    input does not excite are left out. Of a time series, `noise_spectrum` is the periodogram.

    Parameters
    ----------
    data : iddata
    smoothing : int, optional
        The number of neighbouring frequencies to pool into one. By default none are pooled, unless there are
        more inputs than experiments.

    Examples
    --------
    >>> u = np.tile([1.0, 1, -1, 1, -1, -1, -1, 0], 4)
    >>> etfe(iddata(2 * np.roll(u, 1), u, period=8)).magnitude.round(9)
    array([[[2., 2., 2., 2.]]])
    """
    require_informative(data, needs_input=False)
    signals, scale = _standardised(data)
    segments, size = _segments(data, signals)
    lines = fft.rfft(segments, size)[..., 1:].transpose(2, 1, 0) / math.sqrt(size)
    power = np.sum(np.abs(lines[:, data.ny :]) ** 2, axis=(1, 2))
    excited = np.flatnonzero(power > _LEAST_POWER * power.max()) if data.nu else np.arange(len(power))
    default = 1 if len(data.experiments) >= data.nu else 4 * data.nu
    pooled = default if smoothing is None else whole_number(smoothing, "smoothing", 1)
    if pooled * len(data.experiments) < data.nu or pooled > len(excited):
        raise ValueError(
            f"smoothing = {pooled} does not suit {data.nu} inputs and {len(excited)} excited frequencies. It must "
            "lie between the number of inputs per experiment and the number of frequencies."
        )
    groups = excited[: len(excited) // pooled * pooled].reshape(-1, pooled)
    spectra = (lines @ lines.conj().transpose(0, 2, 1))[groups].mean(axis=1) / len(segments)
    omega, averages = 2 * math.pi * (groups.mean(axis=1) + 1) / size / (data.Ts or 1.0), pooled * len(segments)
    # Where a point is fitted exactly, its neighbours have to tell the noise.
    neighbours = 1 if averages > data.nu else 9
    around = ndimage.uniform_filter1d(spectra, neighbours, axis=0)
    noise = _solve(around, data.ny)[2] / (1 - data.nu / (averages * neighbours))
    estimate = _estimate(data, "etfe", pooled, omega, spectra, scale, averages, noise)
    # Unwrapping noisy points one by one would add turns at random, so a smoothed curve guides them.
    trusted = estimate.mean / (estimate.std + 1e-3 * estimate.magnitude + 1e-300)
    guide = np.unwrap(np.angle(ndimage.uniform_filter1d(trusted, 1 + 2 * (len(omega) // 60))))
    return estimate._replace(phase=guide + np.angle(estimate.mean * np.exp(-1j * guide)))


def _standardised(data: iddata) -> tuple[list[Array], Array]:
    """Return each experiment's outputs and inputs in rows, centred and scaled, and the scale."""
    signals = [np.hstack([part.y, part.u]).T for part in refilled(data).experiments]
    signals = [rows - rows.mean(axis=1, keepdims=True) for rows in signals]
    scale = np.max([rows.std(axis=1) for rows in signals], axis=0)
    if not scale[data.ny :].all():
        raise ValueError("An input is constant within the record, so it has no spectrum. Use firreg for a step test.")
    scale[scale == 0] = 1
    return [rows / scale[:, None] for rows in signals], scale


def _segments(data: iddata, signals: list[Array]) -> tuple[Array, int]:
    """Cut periodic data into periods, or else pad the experiments to one length: (segments, signals, samples)."""
    periods = {part.period for part in data.experiments}
    size = periods.pop()
    if periods or size is None or any(len(part) < size for part in data.experiments):
        size = max(map(len, data.experiments))
        return np.array([np.pad(rows, ((0, 0), (0, size - rows.shape[1]))) for rows in signals]), size
    segments = []
    for part, rows in zip(data.experiments, signals, strict=True):
        # A record that starts from rest has a transient in its first period.
        count = max((len(part) - size * (part.past is not None and part.history < size)) // size, 1)
        segments += np.hsplit(rows[:, -count * size :], count)
    return np.array(segments), size


def _tapered(products: Array, window: int) -> Array:
    centre = products.shape[-1] // 2
    return products[..., centre - window : centre + window + 1] * np.hanning(2 * window + 1)


def _on_grid(tapered: Array, size: int) -> Array:
    """Return the spectral matrices at the non-negative frequencies of a Fourier transform of `size` points."""
    window = tapered.shape[-1] // 2
    wrapped = np.roll(np.pad(tapered, ((0, 0), (0, 0), (0, size - 2 * window - 1))), -window, axis=-1)
    return np.moveaxis(fft.rfft(wrapped), -1, 0)


def _best_window(signals: list[Array], products: Array, ny: int) -> int:
    """Return the window with the lowest generalised cross-validation error; each lag of it costs a parameter.

    A time series has no response to validate, so the likelihood of its spectrum decides.
    """
    count, nu, widest = sum(rows.shape[1] for rows in signals), len(products) - ny, products.shape[-1] // 2
    transforms = [fft.rfft(rows) / math.sqrt(rows.shape[1]) for rows in signals]

    def score(window: int) -> float:
        response = _solve(_on_grid(_tapered(products, window), 16 * window), ny)[0]
        errors = np.full(ny, 1e-300)
        for lines in transforms:
            grid, known = np.linspace(0, 1, lines.shape[1]), np.linspace(0, 1, len(response))
            for i in range(ny):
                fitted = sum(np.interp(grid, known, response[:, i, j]) * lines[ny + j] for j in range(nu))
                errors[i] += np.sum(np.abs(lines[i] - fitted) ** 2)
        return float(np.log(errors).mean()) - 2 * math.log(max(1 - nu * window / count, 1e-9))

    def whittle(window: int) -> float:
        """Return AIC by Whittle's likelihood. The lags of a Hann window count as half as many parameters."""
        smooth, loss = _solve(_on_grid(_tapered(products, window), 16 * window), ny)[2] + 1e-300, 0.0
        for lines, i in itertools.product(transforms, range(ny)):
            level = np.interp(np.linspace(0, 1, lines.shape[1]), np.linspace(0, 1, len(smooth)), smooth[:, i])
            loss += 2 * np.sum(np.log(level) + np.abs(lines[i]) ** 2 / level)
        return loss + ny * window

    candidates = np.geomspace(min(8, widest), widest, max(round(2 * math.log2(widest / 8)), 0) + 1)
    return min(map(round, candidates), key=score if nu else whittle)


def _solve(spectra: Array, ny: int) -> tuple[Array, Array, Array]:
    """Return the response, the diagonal of the inverse input spectrum and the noise spectrum, by frequency."""
    inverse = np.linalg.inv(spectra[:, ny:, ny:] + 1e-14 * np.eye(spectra.shape[1] - ny))
    response = spectra[:, :ny, ny:] @ inverse
    unexplained = spectra[:, :ny, :ny] - response @ spectra[:, ny:, :ny]
    # The Hann window's side lobes can make a weak spectrum negative.
    return response, np.abs(inverse.diagonal(axis1=1, axis2=2)), np.abs(unexplained.diagonal(axis1=1, axis2=2))


def _estimate(
    data: iddata,
    method: str,
    window: int,
    omega: Array,
    spectra: Array,
    scale: Array,
    averages: float,
    noise: Array | None = None,
) -> SpectralEstimate:
    response, inverse, unexplained = _solve(spectra, data.ny)
    # A filled output adds neither noise nor information.
    share = measured_share(data)
    noise = (unexplained if noise is None else noise) / share
    units = np.outer(scale[: data.ny], 1 / scale[data.ny :])
    std = np.moveaxis(np.sqrt((noise / share)[:, :, None] * inverse[:, None] / averages) * units, 0, -1)
    # The error is circular: half of its variance is in each of the real and the imaginary part.
    spread = std[..., None] * np.array([1, 1j]) / math.sqrt(2)
    power = np.abs(spectra.diagonal(axis1=1, axis2=2)[:, : data.ny]) + 1e-300
    level = (noise * scale[: data.ny] ** 2).T * (data.Ts or 1.0)
    return SpectralEstimate(data, omega, np.moveaxis(response * units, 0, -1), spread)._replace(
        noise_spectrum=level,
        noise_spectrum_std=level / math.sqrt(max(averages - data.nu, 1)),
        coherence=np.clip(1 - noise / power, 0, 1).T,
        method=method,
        window=window,
    )
