"""Continuous process models with dead time."""

import math
from typing import Any, Self

import numpy as np
from scipy import linalg

from ...checks import Array, flag
from ...data.record import iddata
from ...data.signals import channel_levels
from ...data.suitability import require_informative
from ...lti.continuous import pade
from ...lti.realise import from_entries, from_taps
from ...lti.statespace import Realisation
from ...models.base import given_fields, labels_of
from ...models.fields import FieldCheck
from ...models.linear import LinearModel
from ...models.printing import written_parameters
from ...models.unmeasured import ignoring_filled
from ...threads import single_blas_thread
from ..base import WithOutputNoise, noise_fields
from .fit import LOGARITHMIC, fit_row
from .structure import Channel, Kind, SampledRow

_PADE_ORDER = 6


def _parameter(name: str) -> property:
    def read(model: "procest") -> Any:
        pairs = (zip(*row, strict=True) for row in zip(model._kinds(), model._channels(), strict=True))
        table = np.array(
            [[dict(zip(k.names, c.named(k), strict=True)).get(name, 0.0) for k, c in row] for row in pairs]
        )
        return table.item() if table.size == 1 else table

    return property(read, doc=f"{name}: a float for one input and one output, else (ny, nu); 0 where there is none.")


class procest(WithOutputNoise):
    """Estimate a continuous process model by minimising its output error, weighted by a noise model.

    The fullest form is ``Kp (1 + Tz s) exp(-Td s) / (s (1 + Tp1 s) (1 + Tp2 s) (1 + Tp3 s))``. In an underdamped
    model ``1 + 2 Zeta Tw s + (Tw s)^2`` replaces the first two lags. Times are in seconds.

    Simulations, responses, `to_frd` and `margin` hold the dead time exactly. python-control has none, so `to_ss`,
    `to_tf` and loops use a Padé approximation of order 6.

    Parameters
    ----------
    data : iddata
        With a sample time.
    kind : str, a list with one for each input, or a table (ny, nu)
        "P", the number of poles from 0 to 3, and any of "I" (integrator), "D" (dead time), "Z" (zero) and
        "U" (underdamped).
    offset : bool
        Estimate a constant on each output, and the `drift` of one that integrates.

    Attributes
    ----------
    Kp, Tp1, Tp2, Tp3, Tw, Zeta, Tz, Td : float or ndarray
        Tp1 is the slowest real pole. `parameters` and `parameters_std` list them too.
    drift : ndarray, (ny,)
        The slope of an integrating output while all inputs are zero, per second.

    Examples
    --------
    >>> import sysidreg as sr
    >>> t = np.arange(100.0)
    >>> y = 20 + 2 * (1 - np.exp(-np.maximum(t - 3.4, 0) / 15))
    >>> print(sr.procest(sr.iddata(y, np.ones(100), Ts=1, past=0), "P1D"))
    procest: u1 -> y1, P1D, continuous
      G(s) = 2 exp(-3.4 s) / (1 + 15 s)
      Kp = 2
      Tp1 = 15
      Td = 3.4
      static gain: 2 ± 0 (± one standard error)
    """

    kinds: tuple[tuple[str, ...], ...]
    drift: Array
    # The first six fields of each `Channel`, (ny, nu, 6), and their spread; of logarithms where they are searched so.
    _numbers: Array
    _number_spread: Array
    _fields = ("kinds", "drift", "_numbers", "_number_spread")

    Kp, Tp1, Tp2, Tp3, Tw, Zeta, Tz, Td = map(_parameter, ("Kp", "Tp1", "Tp2", "Tp3", "Tw", "Zeta", "Tz", "Td"))

    @single_blas_thread()
    @ignoring_filled
    def __init__(self, data: iddata, kind: Any = "P1D", *, offset: bool = True) -> None:
        require_informative(data)
        kinds, offset = _kind_table(kind, data.ny, data.nu), flag(offset, "offset")
        if data.Ts is None:
            raise ValueError("A process model needs the sample time. Give Ts when building the iddata.")
        if min(map(len, data.experiments)) < (least := max(4 * sum(len(k.free) for k in row) for row in kinds) + 4):
            raise ValueError(f"Too few samples: this process model needs {least} in each experiment.")
        rows = [fit_row(data[:, i], row, data.Ts, offset) for i, row in enumerate(kinds)]
        spread = linalg.block_diag(*(row.spread for row in rows))
        self._assign(
            **(labels_of(data) | {"Ts": 0.0}),
            kinds=tuple(tuple(map(str, row)) for row in kinds),
            _numbers=np.array([row.numbers for row in rows]),
            _number_spread=spread.reshape(data.ny, data.nu, 6, -1),
            offset=np.array([row.offset for row in rows]),
            drift=np.array([row.drift for row in rows]),
            **noise_fields([row.outcome.point for row in rows], [row.rank for row in rows], data.Ts),
        )
        self._name_parameters()
        self._conclude(
            data,
            "procest",
            [row.rank + offset * len(data.experiments) for row in rows],
            parameters=self.parameters,
            parameters_std=self.parameters_std,
            start=["at rest" if row.outcome.at_rest else "estimated" for row in rows],
        )

    @classmethod
    def from_coefficients(cls, kind: str, parameters: dict[str, float], *, drift: float = 0.0, **labels: Any) -> Self:
        """Build a model with one input and one output. `labels` are `offset`, and names and units as for `iddata`.

        Examples
        --------
        >>> procest.from_coefficients("P1D", {"Kp": 2, "Tp1": 15, "Td": 3.4}).dcgain()
        2.0
        """
        structure = Kind.parse(kind)
        if set(parameters) != set(structure.names):
            raise ValueError(
                f"A {structure} model has the parameters {', '.join(structure.names)}. Give exactly those."
            )
        values = {name: float(value) for name, value in parameters.items()}
        lags = [values[name] for name in structure.names[1 : 1 + structure.poles]]
        if not (np.isfinite(list(values.values())).all() and min(lags, default=1) > 0 <= values.get("Td", 0)):
            raise ValueError("Parameters must be finite, time constants and Zeta positive, and Td not negative.")
        pair = lags[:2] if len(lags) > 1 else [0.0, 1.0]
        if len(lags) > 1 and not structure.underdamped:
            pair = [math.sqrt(math.prod(pair)), sum(pair) / 2 / math.sqrt(math.prod(pair))]
        gains = values["Kp"], values["Kp"] * values.get("Tz", 0)
        model = cls._from_fields(
            **(given_fields(1, 1, None, **labels) | {"Ts": 0.0}),
            kinds=((str(structure),),),
            _numbers=np.array([[[*gains, *pair, lags[-1] if len(lags) % 2 else 0, values.get("Td", 0)]]]),
            _number_spread=np.zeros((1, 1, 6, 0)),
            drift=channel_levels(drift, 1, "drift"),
            noise_variance=np.zeros(1),
        )
        model._name_parameters()
        return model

    def _check_fields(self, check: FieldCheck) -> None:
        for row in check.entries("kinds", self.kinds, "ny"):
            check.entries("kinds", row, "nu", str)
        check.arrays(_numbers="ny nu 6", drift="ny")
        check.arrays(_number_spread="ny nu 6 *", finite=False)
        check.that("_numbers", np.all(self._numbers[..., 2:] >= 0) and len(self._named_values()) == len(self._values))

    def _kinds(self) -> list[list[Kind]]:
        return [list(map(Kind.parse, row)) for row in self.kinds]

    def _channels(self) -> list[list[Channel]]:
        rows = zip(self._numbers.tolist(), self.kinds, strict=True)
        return [[Channel._make([*numbers, "I" in kind]) for numbers, kind in zip(*row, strict=True)] for row in rows]

    def _named_values(self) -> Array:
        rows = zip(self._kinds(), self._channels(), strict=True)
        return np.array([v for row in rows for kind, channel in zip(*row, strict=True) for v in channel.named(kind)])

    def _name_parameters(self) -> None:
        """Set the parameters that a user sees, and their spread."""
        kinds, values = self._kinds(), self._named_values()
        places = {(i, j): f"[{i},{j}]" * (self.ny * self.nu > 1) for i, j in np.ndindex(self.ny, self.nu)}
        names = tuple(name + place for (i, j), place in places.items() for name in kinds[i][j].names)
        # Real time constants have a kink where they meet: take the steeper side, and at most their own size.
        steps = 1e-3 * np.eye(self._number_spread.shape[-1])
        sides = [[(self._deviated(h * step)._values - values) * h * 1e3 for step in steps] for h in (1, -1)]
        up, down = np.reshape(sides, (2, len(steps), len(values))).transpose(0, 2, 1)
        spread = np.where(np.abs(up) > np.abs(down), up, down)
        for row, name, value in zip(spread, names, values, strict=True):
            row /= max(np.linalg.norm(row) / value, 1) if name.startswith("Tp") else 1
        self._assign(_names=names, _values=values, spread=spread)

    def _deviated(self, deviation: Array) -> Self:
        change = self._number_spread @ deviation
        numbers = np.where(LOGARITHMIC, self._numbers * np.exp(np.clip(change, -10, 10)), self._numbers + change)
        numbers[..., -1] = np.maximum(numbers[..., -1], 0)
        model = self._replace(_numbers=numbers)
        return model._replace(_values=model._named_values())

    def _at(self, points: Array) -> Array:
        return np.array([[channel.at(points) for channel in row] for row in self._channels()])

    def _realise(self) -> Realisation:
        return from_entries([list(map(_with_pade, row)) for row in self._channels()])

    def _polynomials(self) -> tuple[Any, Any]:
        fractions = [[_with_pade(channel).polynomials() for channel in row] for row in self._channels()]
        return [[top[0, 0] for top, _ in row] for row in fractions], [[f[1] for f in row] for row in fractions]

    def poles(self) -> Array:
        """Return the poles in the s-plane, without those of the Padé approximation."""
        return np.concatenate([np.roots(c.fraction()[1]) for row in self._channels() for c in row]).astype(complex)

    def zeros(self) -> Array:
        """Return the zeros; of one channel, without those of the Padé approximation."""
        return np.roots(self._channels()[0][0].fraction()[0]) + 0j if self.nu == self.ny == 1 else super().zeros()

    def _corner_frequencies(self) -> tuple[float, float]:
        poles, delay = np.abs(self.poles()), self._numbers[..., -1].max()
        corners = poles[poles > 0] if poles.any() else np.array([1 / (delay or 1.0)])
        return min(corners.min(), 1 / (delay or 1e-300)), corners.max()

    def _sampled(self, Ts: float, intersample: str = "zoh") -> LinearModel:
        fields = {name: getattr(self, name) for name in WithOutputNoise._saved_fields()} | {"Ts": Ts}
        return SampledProcess._from_fields(**fields, source=self, intersample=intersample)

    def _structure(self) -> str:
        return ", ".join(dict.fromkeys(kind for row in self.kinds for kind in row))

    def _equations(self) -> list[str]:
        lines, kinds, channels = [], self._kinds(), self._channels()
        for i, j in np.ndindex(self.ny, self.nu):
            place = f"[{i},{j}]" * (self.ny * self.nu > 1)
            lines.append(f"  G{place}(s) = {channels[i][j].written(kinds[i][j])}")
        return lines + (written_parameters(self.parameters, self.parameters_std) if self.spread.size else [])


class SampledProcess(WithOutputNoise):
    """A process model as its samples show it, for simulations and time responses."""

    source: procest
    intersample: str
    Ts: float
    _fields = ("source", "intersample")

    def _check_fields(self, check: FieldCheck) -> None:
        check.that("source", isinstance(self.source, procest) and self.source._names == self._names and self.Ts)
        check.that("intersample", self.intersample in ("zoh", "foh"))

    def _rows(self) -> list[SampledRow]:
        return [SampledRow(row, self.Ts, self.intersample) for row in self.source._channels()]

    def _deviated(self, deviation: Array) -> Self:
        return self._replace(source=self.source._deviated(deviation))

    def _free_run(self, u: Array, level: Array) -> Array:
        drift = np.outer(self.Ts * np.arange(len(u)), self.source.drift)
        return np.hstack([row.run(u, level) for row in self._rows()]) + self.offset + drift

    def _pulse(self, count: int) -> Array:
        pulses = [np.eye(count, 1) * unit for unit in np.eye(self.nu)]
        return np.array([[row.run(u, np.zeros(self.nu))[:, 0] for u in pulses] for row in self._rows()])

    def _realise(self) -> Realisation:
        def delayed(delay: int, system: Realisation) -> Realisation:
            return system.after(from_taps(np.eye(delay + 2)[[-1, -2], None]))

        return from_entries([[delayed(*part) for part in row.parts] for row in self._rows()])

    def poles(self) -> Array:
        delay = math.floor(self.source._numbers[..., -1].max() / self.Ts) + 1
        return np.append(np.exp(self.source.poles() * self.Ts), np.zeros(delay))

    def _structure(self) -> str:
        return self.source._structure()


def _kind_table(kind: Any, ny: int, nu: int) -> list[list[Kind]]:
    table = np.array(kind, dtype=object)
    if table.shape not in ((), (nu,), (ny, nu)):
        raise ValueError(f"kind has the shape {table.shape}. Give one type, one for each input, or a table {ny, nu}.")
    return [list(map(Kind.parse, row)) for row in np.broadcast_to(table, (ny, nu))]


def _with_pade(channel: Channel) -> Realisation:
    system = channel.undelayed()
    # A dead time far below the time constants would only make the matrices stiff.
    negligible = channel.delay <= 1e-6 * (channel.pair + channel.lag)
    return system if negligible else system.after(pade(channel.delay, _PADE_ORDER))
