"""Estimated state-space models, with the uncertainty of their matrices."""

from typing import Any, ClassVar, Self

import numpy as np

from ...checks import Array
from ...lti.statespace import Realisation
from ...models.fields import FieldCheck
from ...models.linear import LinearModel, idss
from ..base import Parametric


class StateSpaceEstimate(Parametric, idss):
    """An `idss` that was estimated: what `ssregest` and `greyest` return.

    Attributes
    ----------
    noise_polynomials : tuple of ndarray
        For each output the D(q) of its noise e / D(q), in powers of q^-1; ``[1]`` for white noise.
    """

    noise_polynomials: tuple[Array, ...]
    # The flat places in [[A, B], [C, D]] that are uncertain, and their spread.
    _places: Array
    _matrix_spread: Array
    _fields: ClassVar[Any] = ("noise_polynomials", "_places", "_matrix_spread")

    @classmethod
    def from_coefficients(cls, A: Any, B: Any, C: Any, D: Any, Ts: float | None = None, **labels: Any) -> Self:
        """Build the model from its matrices, without uncertainty. ``Ts=0`` makes it continuous."""
        model, nothing = idss.from_coefficients(A, B, C, D, Ts, **labels), np.zeros((0, 0))
        fields = matrix_fields(model._realise(), []) | {"_names": (), "_values": np.zeros(0), "spread": nothing}
        return cls._from_fields(**(vars(model) | fields), noise_variance=np.zeros(model.ny))

    def _check_fields(self, check: FieldCheck) -> None:
        check.places("_places", self._places, "places", joined(self._realise()).size)
        check.arrays(_matrix_spread="places *", finite=False)

    def _deviated(self, deviation: Array) -> Self:
        whole, states = joined(self._realise()), len(self.A)
        whole.flat[self._places] += self._matrix_spread @ deviation
        (A, B), (C, D) = (np.hsplit(rows, [states]) for rows in np.vsplit(whole, [states]))
        return self._replace(A=A, B=B, C=C, D=D, _values=self._values + self.spread @ deviation)

    def _sampled(self, Ts: float, intersample: str = "zoh") -> LinearModel:
        system = self._realise().sampled(Ts, intersample)
        slopes = self._slopes(lambda model: joined(model._realise().sampled(Ts, intersample)))
        return self._replace(Ts=Ts, **matrix_fields(system, slopes))

    def _noise_filters(self) -> list[tuple[Array, Array]]:
        return [(np.ones(1), polynomial) for polynomial in self.noise_polynomials]


def joined(system: Realisation) -> Array:
    return np.block([[system.A, system.B], [system.C, system.D]])


def matrix_fields(system: Realisation, slopes: list[Array]) -> dict[str, Any]:
    """Return the fields of a model with white noise, from the change of its `joined` matrices by each deviation."""
    spread = np.reshape(slopes, (len(slopes), joined(system).size)).T
    places = np.flatnonzero(spread.any(axis=1))
    white = (np.ones(1),) * len(system.D)
    return system._asdict() | {"_places": places, "_matrix_spread": spread[places], "noise_polynomials": white}
