"""A user's physical model as a function from an operating point to impulse responses."""

from collections.abc import Callable
from typing import Any

import control as ct
import numpy as np

from ...checks import Array
from ...data.record import iddata
from ...models.linear import LinearModel
from ...priors.idgrey import GreyBoxError, idgrey, sampled_like

# A python-control system without a rest at zero state is run for so many model lengths to approach one.
_RUN_IN = 3


def pulse_responses(prior: Any, data: iddata, n: int) -> Callable[[Array], Array]:
    """Return the function from constant inputs (nu,) to the taps (ny, nu, n) of `prior` around them."""
    if not callable(prior) and not isinstance(prior, idgrey | LinearModel):
        raise TypeError(f"prior must be a python-control system, an idgrey or a function of u0, not {prior!r}.")

    def taps(level: Array) -> Array:
        if isinstance(prior, idgrey):
            system = prior.system()
        elif isinstance(prior, LinearModel | ct.StateSpace | ct.TransferFunction):
            system = prior
        elif isinstance(prior, ct.NonlinearIOSystem):
            system = _linearised(prior, level, data, n)
        else:
            system = prior(level.copy())
        pulses = sampled_like(system.to_ss() if isinstance(system, LinearModel) else system, data).markov(n)
        if not np.isfinite(pulses).all():
            raise GreyBoxError(f"The physical model's response at the inputs {level} is not finite.")
        return pulses

    return taps


def _linearised(system: ct.NonlinearIOSystem, level: Array, data: iddata, n: int) -> ct.StateSpace:
    if system.ninputs != data.nu:
        raise GreyBoxError(f"The physical model has {system.ninputs} inputs, but the data have {data.nu}.")
    step = system.dt if system.isdtime(strict=True) else data.Ts or 1.0
    # A root search from zero can end at an unstable rest, so it starts where a simulation ends.
    run = ct.input_output_response(system, np.arange(_RUN_IN * n) * float(step), list(level), squeeze=False)
    point = ct.find_operating_point(system, run.states[:, -1], level, return_result=True)
    if not point.result.success:
        raise GreyBoxError(
            f"The physical model finds no rest at the inputs {level}. Give prior as a function that takes "
            "these inputs and returns the linear system there."
        )
    return system.linearize(point.states, level)
