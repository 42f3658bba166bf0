"""What classical models share: parameters with a covariance, and a noise model."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import control as ct
import numpy as np

from ..checks import Array, warn, whole_number
from ..data.record import iddata
from ..lti.realise import from_entries, from_fraction
from ..lti.statespace import Realisation
from ..models.fields import FieldCheck
from ..models.linear import LinearModel
from ..models.report import Report

# The step of the differences that carry the covariance over to a response, in standard deviations.
_STEP = 1e-4


class Parametric(LinearModel):
    """A linear model that is a function of a few parameters. A subclass implements `_deviated`.

    Attributes
    ----------
    spread : ndarray, (parameters, deviations)
        A factor of `covariance`.
    noise_variance : ndarray, (ny,)
        The variance of the white noise that drives `noise_model`.
    """

    _names: tuple[str, ...]
    _values: Array
    spread: Array
    noise_variance: Array
    _fields: ClassVar[tuple[str, ...]] = ("_names", "_values", "spread", "noise_variance")

    @abstractmethod
    def _deviated(self, deviation: Array) -> Self:
        """Return the model whose parameters are moved by ``spread @ deviation``."""

    @property
    def parameters(self) -> dict[str, float]:
        """Each parameter's estimate, by name."""
        return dict(zip(self._names, self._values.tolist(), strict=True))

    @property
    def parameters_std(self) -> dict[str, float]:
        """Each parameter's standard error, by name."""
        return dict(zip(self._names, np.linalg.norm(self.spread, axis=1).tolist(), strict=True))

    @property
    def covariance(self) -> Array:
        """The covariance of the `parameters`, in their order."""
        return self.spread @ self.spread.T

    def sample(self, count: int, seed: Any = None) -> list[Self]:
        """Draw `count` models from the Gaussian distribution of the parameters. They keep this model's offset."""
        draws = np.random.default_rng(seed).standard_normal((whole_number(count, "count", 1), self.spread.shape[1]))
        certain = {"spread": self.spread[:, :0], "report": Report(method="posterior sample")}
        return [self._deviated(draw)._replace(**certain) for draw in draws]

    def noise_model(self) -> ct.TransferFunction | ct.StateSpace:
        """Return the monic filter H in y = G u + H e: a TransferFunction for one output, else a StateSpace.

        The variance of e is `noise_variance`.
        """
        keywords = self._control_keywords()
        keywords["inputs"] = [f"e_{label}" for label in keywords["outputs"]]
        if self.ny == 1:
            return ct.tf(*in_powers_of_z(*self._noise_filters()[0]), **keywords)
        return ct.ss(*self._noise_realisation(), **keywords)

    def _check_fields(self, check: FieldCheck) -> None:
        check.entries("_names", self._names, "parameters", str)
        check.arrays(_values="parameters", spread="parameters deviations", noise_variance="ny", finite=False)

    def _noise_realisation(self) -> Realisation:
        nothing = Realisation.static(np.zeros((1, 1)))
        filters = [from_fraction(*in_powers_of_z(*pair)) for pair in self._noise_filters()]
        return from_entries([[entry if i == j else nothing for j in range(self.ny)] for i, entry in enumerate(filters)])

    def _pulse_spread(self, count: int) -> Array:
        return self._spread_of(lambda model: model._pulse(count), count)

    def _spread_at(self, points: Array) -> Array:
        return self._spread_of(lambda model: model._at(points), len(points))

    def _slopes(self, function: Callable[[Self], Array]) -> list[Array]:
        """Return the derivative of a function of the model in each deviation."""
        steps = _STEP * np.eye(self.spread.shape[1])
        return [(function(self._deviated(step)) - function(self._deviated(-step))) / (2 * _STEP) for step in steps]

    def _spread_of(self, response: Callable[[Self], Array], size: int) -> Array:
        slopes = self._slopes(response)
        return np.stack(slopes, axis=-1) if slopes else np.zeros((self.ny, self.nu, size, 0))

    def _conclude(self, data: iddata, method: str, squared_errors: Array, counts: Any, **entries: Any) -> None:
        """Write the report of an estimate from its mean squared errors and parameter counts, and warn if unstable."""
        poles = self.poles()
        growth = np.max(poles.real * (data.Ts or 1.0) if self.Ts == 0 else np.abs(poles) - 1, initial=-1.0)
        if growth > 1e-9:
            worst = poles[np.argmax(poles.real if self.Ts == 0 else np.abs(poles))]
            warn(
                f"The {method} estimate is unstable, with a pole at {np.real_if_close(worst):.6g}, so its free run "
                "diverges. If the plant is stable, try other orders or a longer record."
            )
        outputs = np.concatenate([part.y for part in data.experiments])
        variance = np.array([column.var() or np.inf for column in outputs.T])
        report = Report(
            {"method": method, **entries},
            samples=len(data),
            fit=100 * (1 - np.sqrt(squared_errors / variance)),
            effective_parameters=np.broadcast_to(counts, self.ny).astype(float),
            noise_variance=self.noise_variance,
            stable=bool(growth < -1e-9),
        )
        self._assign(report=report)


def in_powers_of_z(numerator: Array, denominator: Array) -> tuple[Array, Array]:
    """Turn a ratio of polynomials in q^-1 into one in descending powers of z."""
    numerator, denominator = trimmed(numerator), trimmed(denominator)
    length = max(len(numerator), len(denominator))
    return np.pad(numerator, (0, length - len(numerator))), np.pad(denominator, (0, length - len(denominator)))


def trimmed(polynomials: Array) -> Array:
    """Drop the highest powers of q^-1, on the last axis, while they are zero throughout."""
    used = np.flatnonzero(polynomials.reshape(-1, polynomials.shape[-1]).any(axis=0))
    return polynomials[..., : used[-1] + 1 if len(used) else 1]
