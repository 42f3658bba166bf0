"""python-control's nonlinear systems, made to run beside our models."""

from typing import Any

import control as ct
import numpy as np
from scipy import integrate

from ..checks import Array
from ..data.record import iddata
from ..models.base import Model, given_fields


class IOSystem(Model):
    """A `control.NonlinearIOSystem` that starts from its zero state, at the earliest sample a record remembers."""

    system: ct.NonlinearIOSystem
    held: bool

    def __init__(self, system: ct.NonlinearIOSystem) -> None:
        if None in (system.ninputs, system.noutputs, system.nstates):
            raise ValueError("Build the nonlinear system with its numbers of inputs, outputs and states.")
        names = {"input_names": system.input_labels, "output_names": system.output_labels}
        Ts = None if system.dt is True else float(system.dt or 0)
        self._assign(**given_fields(system.noutputs, system.ninputs, None, **names) | {"Ts": Ts}, system=system)

    def _for_data(self, data: iddata) -> Model:
        super()._for_data(data)
        if self.Ts == 0 and data.Ts is None:
            raise ValueError("A continuous system needs the data's sample time. Give Ts when building the iddata.")
        return self._replace(Ts=self.Ts or data.Ts, held=data.intersample == "zoh")

    def _free_run(self, u: Array, level: Array) -> Array:
        step, state, y = self.Ts or 1.0, np.zeros(self.system.nstates), np.full((len(u), self.ny), np.nan)
        for k, (now, later) in enumerate(zip(u, np.vstack([u[1:], u[-1:]]), strict=True)):
            if not np.all(np.abs(state) < 1e100):
                break
            y[k] = self.system.output(k * step, state, now)
            if self.system.isdtime(strict=True):
                state = self.system.dynamics(k * step, state, now)
            else:
                state = self._integrated(k * step, step, state, now, now if self.held else later)
        return y

    def _integrated(self, start: float, step: float, state: Array, first: Array, last: Array) -> Array:
        """Integrate over one sample. python-control's own simulation would ramp an input that is held."""

        def rate(t: float, x: Array) -> Any:
            return self.system.dynamics(t, x, first + (last - first) * (t - start) / step)

        solution = integrate.solve_ivp(rate, (start, start + step), state, "LSODA", rtol=1e-7, atol=1e-10)
        return solution.y[:, -1] if solution.success else np.full_like(state, np.nan)

    def _memory(self) -> None:
        return None

    def _structure(self) -> str:
        return f"{self.system.nstates} states"
