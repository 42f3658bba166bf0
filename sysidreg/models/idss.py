"""State-space models, and interconnections computed in state space."""

import numbers
import operator
from collections.abc import Callable
from typing import Any, Self

import control as ct
import numpy as np

from ..checks import Array
from ..data.record import same_sample_time
from ..lti.realise import from_control
from ..lti.statespace import Realisation
from .base import given_fields, labels_of
from .linear import LinearModel


class idss(LinearModel):
    """A state-space model. Operators return one, so that a chain of them never passes through polynomials.

    Parameters
    ----------
    system : control.StateSpace or control.TransferFunction
        Continuous or discrete, with any number of inputs and outputs.
    **labels
        `offset`, and names and units as for `iddata`.

    Examples
    --------
    >>> idss(ct.tf(1, [1, -0.5], 0.1), input_names="valve", output_names="level")
    idss: valve -> level, 1 state, Ts = 0.1 s
    """

    A: Array
    B: Array
    C: Array
    D: Array
    # What the reduction of an integrating FIR model keeps of its drift; see `_resting_output`.
    _resting: Array | None = None
    _fields = ("A", "B", "C", "D", "_resting")
    # The operands of a product. Their responses and poles cost far less than those of the joint matrices.
    _factors: tuple[LinearModel, ...] = ()

    def __init__(self, system: Any, **labels: Any) -> None:
        matrices = from_control(system)
        if not all(np.isfinite(matrix).all() for matrix in matrices):
            raise ValueError("The system has a coefficient that is NaN or infinite. Check how it was computed.")
        names = {"input_names": system.input_labels, "output_names": system.output_labels}
        fields = given_fields(system.noutputs, system.ninputs, None, **(names | labels))
        fields["Ts"] = None if system.dt is True or system.dt is None else float(system.dt)
        self._assign(**fields, **matrices._asdict())

    @classmethod
    def from_coefficients(cls, A: Any, B: Any, C: Any, D: Any, Ts: float | None = None, **labels: Any) -> Self:
        """Build the model from its matrices. ``Ts=0`` makes it continuous."""
        system = ct.ss(A, B, C, D, True if Ts is None else float(Ts))
        model = idss(system, **({"input_names": None, "output_names": None} | labels))
        return cls._from_fields(**vars(model))

    @classmethod
    def _like(cls, model: LinearModel, matrices: Realisation, **changes: Any) -> Self:
        """Build a model with new matrices, and the labels, offset, drift and report of `model`."""
        fields = labels_of(model) | {
            "offset": model.offset,
            "report": model.report,
            "_resting": model._resting_output(),
        }
        return cls._from_fields(**(fields | matrices._asdict() | changes))

    def _realise(self) -> Realisation:
        return Realisation(self.A, self.B, self.C, self.D)

    def _resting_output(self) -> Array | None:
        return self._resting

    def poles(self) -> Array:
        """Return the poles, in the z-plane or, for a continuous model, the s-plane."""
        return np.concatenate([factor.poles() for factor in self._factors]) if self._factors else super().poles()

    def _at(self, points: Array) -> Array:
        return self._evaluator()(points)

    def _evaluator(self) -> Callable[[Array], Array]:
        if not self._factors:
            return self._realise().evaluator()
        left, right = (factor._evaluator() for factor in self._factors)
        return lambda points: np.einsum("ikp,kjp->ijp", left(points), right(points))

    def _impulse(self, sampled: LinearModel, count: int) -> Array:
        if self.Ts != 0:
            return super()._impulse(sampled, count)
        return sampled._realise()._replace(B=self.B).markov(count + 1)[..., 1:]

    def _structure(self) -> str:
        return f"{len(self.A)} state" + "s" * (len(self.A) != 1)


def as_linear(system: Any) -> LinearModel:
    """Return one of our linear models as it is, and a python-control system wrapped."""
    return system if isinstance(system, LinearModel) else idss(system)


def feedback(forward: Any, back: Any = 1, sign: int = -1) -> idss:
    """Close a loop in state space. Either part may be one of our models, a python-control system or a gain."""
    if sign not in (-1, 1):
        raise ValueError(f"sign must be -1 or 1, not {sign!r}.")

    def close(first: ct.StateSpace, second: ct.StateSpace) -> ct.StateSpace:
        return first.feedback(second, sign)

    return connect(close, forward, back)


def inverse(operand: Any) -> Any:
    """Return the system or number that undoes `operand`, as in the sensitivity ``1 / (1 + loop)``."""
    if isinstance(operand, numbers.Real | ct.TransferFunction):
        return 1 / operand
    model = as_linear(operand)
    A, B, C, D = model._realise()
    if model.nu != model.ny or np.linalg.matrix_rank(D) < len(D):
        raise ValueError(
            "Cannot divide by a system without direct feedthrough to every output: its inverse is not causal. "
            "Close loops with sr.feedback, or divide frequency responses from to_frd(omega)."
        )
    back = np.linalg.inv(D)
    return idss.from_coefficients(A - B @ back @ C, B @ back, -back @ C, back, model.Ts)


def connect(operation: Callable[[Any, Any], ct.StateSpace], left: Any, right: Any) -> idss:
    """Apply a python-control operation to two operands in state-space form, and keep their labels."""
    dt = _common_time_base(left, right)
    first, second = _operand(left), _operand(right)
    # A number is a gain on every channel in a product or a loop, and is added to every entry in a sum.
    if operation not in (operator.add, operator.sub):
        if isinstance(left, numbers.Real):
            first = _operand(first.D * np.eye(len(second.D)))
        if isinstance(right, numbers.Real):
            second = _operand(second.D * np.eye(first.D.shape[1]))
    try:
        system = operation(ct.ss(*first, dt), ct.ss(*second, dt))
    except (ValueError, ct.ControlDimension) as error:
        sizes = " and ".join("{} outputs by {} inputs".format(*part.D.shape) for part in (first, second))
        raise ValueError(f"Cannot connect systems of {sizes}: {error}") from error

    # Each side is named after the operand that its signals belong to; a plain gain passes names through.
    systems = [operand for operand in (left, right) if not isinstance(operand, numbers.Real)]
    ends = {"output": systems[0], "input": systems[-1] if operation is operator.mul else systems[0]}
    labels = {
        key: getattr(model, key)
        for role, model in ends.items()
        for key in (f"{role}_names", f"{role}_units")
        if isinstance(model, LinearModel) and len(getattr(model, key)) == getattr(system, f"n{role}s")
    }
    joined = idss(system, **labels)
    if operation is not operator.mul or first.D.shape[1] != len(second.D):
        return joined
    factors = [
        operand if isinstance(operand, LinearModel) else idss(ct.ss(*matrices, dt))
        for operand, matrices in ((left, first), (right, second))
    ]
    return joined._replace(_factors=tuple(factors))


def _operand(operand: Any) -> Realisation:
    if isinstance(operand, LinearModel):
        return operand._realise()
    if isinstance(operand, numbers.Real | np.ndarray):
        return Realisation.static(np.array(operand, dtype=float, ndmin=2))
    if isinstance(operand, ct.FrequencyResponseData):
        raise TypeError("Frequency response data have no state-space form. Connect them to model.to_frd(omega).")
    return from_control(operand)


def _common_time_base(*operands: Any) -> float | bool:
    """Return the python-control `dt` of an interconnection."""
    steps = [o.Ts for o in operands if isinstance(o, LinearModel)]
    systems = (o for o in operands if isinstance(o, ct.InputOutputSystem) and o.dt is not None)
    steps += [None if system.dt is True else float(system.dt) for system in systems]
    known = [step for step in steps if step is not None]
    if 0 in steps and any(step != 0 for step in steps):
        raise ValueError("Cannot connect a continuous and a discrete system. Sample the first: ct.c2d(system, Ts).")
    if known and not same_sample_time(known[0], known[-1]):
        raise ValueError(f"Cannot connect systems with the sample times {known[0]:g} s and {known[-1]:g} s.")
    return known[0] if known else True
