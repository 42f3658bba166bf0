"""Linear models written as functions of named physical parameters."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import control as ct
import numpy as np

from ..checks import Array
from ..data.record import iddata
from ..data.signals import same_sample_time
from ..frozen import Frozen
from ..lti.realise import from_control
from ..lti.statespace import Realisation

# Coordinates are logarithmic down to this fraction of a parameter's start, and linear through zero.
_KNEE = 0.03


class GreyBoxError(ValueError):
    """The user's function failed, or returned something that cannot model the data."""


class idgrey(Frozen):
    """A gray box: a linear model as a function of physical parameters.

    Parameters
    ----------
    function : callable
        ``function(**parameters)`` returns a python-control StateSpace or TransferFunction, continuous or discrete.
    parameters : dict
        The value of each parameter by name: the start for those that are estimated.
    fixed : sequence of str, or True for all
        The parameters that are known.
    bounds : dict, optional
        (low, high) by name. None leaves a side open.

    Examples
    --------
    >>> def spring(m, d, k):
    ...     return ct.tf(1, [m, d, k])
    >>> idgrey(spring, {"m": 2.0, "d": 0.5, "k": 30.0}, fixed=["m"], bounds={"d": (0, 5)})
    idgrey: m = 2 (fixed), d = 0.5 in [0, 5], k = 30
    """

    function: Callable[..., Any]
    free: tuple[str, ...]
    # The free parameters as coordinates for a search, in which a step of one is a large change.
    start: Array
    lower: Array
    upper: Array
    _values: tuple[tuple[str, float], ...]
    _knees: Array
    _bounds: Array

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Mapping[str, float],
        *,
        fixed: Collection[str] | bool = (),
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    ) -> None:
        if not callable(function) or not isinstance(parameters, Mapping):
            raise TypeError("idgrey takes a function and a dict of its parameters: idgrey(f, {'m': 1.0}).")
        if not isinstance(fixed, Collection | bool) or not isinstance(bounds, Mapping | None):
            raise TypeError("fixed= lists names and bounds= is a dict: fixed=['m'], bounds={'d': (0, 5)}.")
        known = list(parameters) * fixed if isinstance(fixed, bool) else [fixed] if isinstance(fixed, str) else fixed
        for name in {*known, *(bounds or {})} - set(parameters):
            raise ValueError(f"There is no parameter {name!r}. The parameters are {', '.join(parameters)}.")
        rows = {name: _checked(name, value, (bounds or {}).get(name)) for name, value in parameters.items()}
        free = tuple(name for name, row in rows.items() if name not in known and row[1] < row[2])
        table = np.array([rows[name] for name in free]).reshape(-1, 3)
        knees = np.where(table[:, 0] == 0, np.minimum(1.0, table[:, 2] - table[:, 1]), _KNEE * np.abs(table[:, 0]))
        start, lower, upper = np.arcsinh(table.T / knees)
        values = tuple((name, row[0]) for name, row in rows.items())
        self._assign(function=function, free=free, start=start, lower=lower, upper=upper)
        self._assign(_values=values, _knees=knees, _bounds=table.T[1:])
        self.system()

    @property
    def parameters(self) -> dict[str, float]:
        """The value or start of each parameter."""
        return dict(self._values)

    def system(self, **changes: float) -> Any:
        """Return the python-control system at the start values, with any `changes`."""
        values = self.parameters | changes
        call = ", ".join(f"{name}={value:.6g}" for name, value in values.items())
        try:
            system = self.function(**values)
        except Exception as error:
            raise GreyBoxError(f"The gray-box function raised {error!r} at ({call}).") from error
        if not isinstance(system, ct.StateSpace | ct.TransferFunction):
            raise GreyBoxError(
                f"The gray-box function returned {type(system).__name__}. It must return a python-control "
                "StateSpace or TransferFunction."
            )
        if not all(np.isfinite(matrix).all() for matrix in from_control(system)):
            subject = f"At ({call}), the gray-box function returned" if values else "The physical model holds"
            raise GreyBoxError(f"{subject} NaN or infinity.")
        return system

    def values(self, x: Array) -> dict[str, float]:
        """Return all parameters by name, at the coordinates `x` of the free ones."""
        # Rounding must not carry a value past a bound.
        values = np.clip(self._knees * np.sinh(x), *self._bounds)
        return self.parameters | dict(zip(self.free, values.tolist(), strict=True))

    def slopes(self, x: Array) -> Array:
        """Return the derivative of each free parameter in its coordinate."""
        return self._knees * np.cosh(x)

    def sampled(self, x: Array, data: iddata) -> Realisation:
        """Return the discrete model of `data` at the coordinates `x`."""
        return sampled_like(self.system(**self.values(x)), data)

    def __repr__(self) -> str:
        limits = dict(zip(self.free, self._bounds.T, strict=True))

        def note(name: str) -> str:
            if name not in limits:
                return " (fixed)"
            return " in [{:g}, {:g}]".format(*limits[name]) if np.isfinite(limits[name]).any() else ""

        return "idgrey: " + ", ".join(f"{name} = {value:g}{note(name)}" for name, value in self._values)


def sampled_like(system: Any, data: iddata) -> Realisation:
    """Check that a python-control system can model `data`, and return it at their sample time."""
    matrices = from_control(system)
    if matrices.D.shape != (data.ny, data.nu):
        raise GreyBoxError(
            f"The physical model has {system.ninputs} inputs and {system.noutputs} outputs, but the data have "
            f"{data.nu} and {data.ny}."
        )
    if system.dt is True or system.dt is None:
        return matrices
    if data.Ts is None:
        kind = f"has the sample time {system.dt:g} s" if system.dt else "is continuous"
        raise GreyBoxError(f"The physical model {kind}, but the data have no sample time. Give iddata a Ts.")
    if system.dt and not same_sample_time(system.dt, data.Ts):
        raise GreyBoxError(
            f"The physical model has the sample time {system.dt:g} s, but the data have {data.Ts:g} s. Give it in "
            "continuous time, or at the data's sample time."
        )
    return matrices if system.dt else matrices.sampled(data.Ts, data.intersample)


def _checked(name: str, value: Any, bounds: Any) -> tuple[float, float, float]:
    try:
        low, high = (None, None) if bounds is None else bounds
        row = (float(value), -math.inf if low is None else float(low), math.inf if high is None else float(high))
    except (TypeError, ValueError):
        raise TypeError(
            f"The parameter {name!r} needs a number as its value and (low, high) in bounds=, not {value!r} and "
            f"{bounds!r}."
        ) from None
    if not (math.isfinite(row[0]) and row[1] <= row[0] <= row[2]):
        raise ValueError(f"The parameter {name!r} = {value} must be finite and within its bounds {row[1:]}.")
    return row
