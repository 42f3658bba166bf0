"""The output-error fit of a gray box."""

from typing import NamedTuple

import numpy as np

from ..checks import Array, flag, warn
from ..data.record import iddata, require_iddata
from ..data.suitability import require_informative
from ..lti.realise import from_control
from ..lti.statespace import Realisation
from ..models.base import labels_of
from ..models.unmeasured import ignoring_filled
from ..priors.idgrey import GreyBoxError, idgrey
from ..threads import single_blas_thread
from .free_run import FreeRunFit
from .search import Point
from .state_space.base import StateSpaceEstimate, joined, matrix_fields

_SCATTERED_STARTS, _RESTARTS = 40, 3
# Another optimum must be this much better, in -2 log likelihood, to replace the one next to the user's values.
_CLEARLY_BETTER = 10.0
# The standard deviation given to coordinates that the data leave open.
_OPEN = 100.0


class greyest(StateSpaceEstimate):
    """Estimate the parameters of a gray box by minimising the error of its free run.

    The physical model is taken as exact; `irpfir` trusts it only as far as the data agree. The result is
    continuous if the gray box is.

    Parameters
    ----------
    data : iddata
    model : idgrey
        Its parameters are the start of the search, which keeps their bounds.
    offset : bool
        Estimate a constant on each output together with the parameters.

    Examples
    --------
    >>> import control as ct
    >>> import sysidreg as sr
    >>> def tank(gain, lag):
    ...     return ct.tf(gain, [lag, 1])
    >>> u = sr.idinput(300, "prbs", seed=0)
    >>> y = ct.forced_response(ct.c2d(tank(2, 5), 0.5), inputs=u).outputs
    >>> model = sr.greyest(sr.iddata(y, u, 0.5), sr.idgrey(tank, {"gain": 1, "lag": 1}))
    >>> {name: round(value, 4) for name, value in model.parameters.items()}
    {'gain': 2.0, 'lag': 5.0}
    """

    @single_blas_thread()
    @ignoring_filled
    def __init__(self, data: iddata, model: idgrey, *, offset: bool = True) -> None:
        if not isinstance(model, idgrey):
            raise TypeError(f"model must be an idgrey, as in sr.idgrey(function, parameters), not {model!r}.")
        first = model.sampled(model.start, require_iddata(data))
        require_informative(data, 10 + len(model.free) + (len(first.A) + 1) * len(data.experiments))

        def system(x: Array) -> _Sampled | None:
            try:
                with np.errstate(all="ignore"):
                    matrices = model.sampled(x, data)
            except GreyBoxError:
                return None
            return _Sampled(matrices) if np.isfinite(joined(matrices)).all() else None

        integrates = bool(np.any(np.abs(np.linalg.eigvals(first.A) - 1) < 1e-7))
        fit = FreeRunFit(data, system, (model.lower, model.upper), flag(offset, "offset"), integrates=integrates)
        point, at_rest, offsets, _ = fit.conclude(_best_point(fit, model.start))
        spread, open_spread = point.spread(), _open_directions(point, model.free)
        system_at = model.system(**model.values(point.x))
        slopes = np.tensordot(spread.T, _matrix_slopes(model, point.x), axes=1)
        values = model.values(point.x)
        rows = np.array([[name == free for free in model.free] for name in values]).reshape(len(values), -1)
        self._assign(
            **(labels_of(data) | {"Ts": 0.0 if system_at.dt == 0 else data.Ts}),
            **matrix_fields(from_control(system_at), [*slopes, *np.zeros((open_spread.shape[1], *slopes.shape[1:]))]),
            offset=offsets,
            _names=tuple(values),
            _values=np.array(list(values.values())),
            spread=rows * model.slopes(point.x) @ np.hstack([spread, open_spread]),
            noise_variance=point.noise_variance(spread.shape[1]),
        )
        self._conclude(
            data,
            "greyest",
            point.squared_error,
            spread.shape[1] / data.ny + offset * len(data.experiments),
            parameters=self.parameters,
            parameters_std=self.parameters_std,
            at_bounds=[n for n, x, *ends in zip(model.free, point.x, *fit.bounds, strict=True) if x in ends],
            start="at rest" if at_rest else "estimated",
        )


class _Sampled(NamedTuple):
    system: Realisation

    def run(self, u: Array, level: Array) -> Array:
        return self.system.simulate(u, self.system.rest_state(level))

    def modes(self, count: int) -> Array:
        return self.system._observed(count)


def _best_point(fit: FreeRunFit, start: Array) -> Point:
    """Search from the user's values and, while the errors are coloured, from the best of points around them."""
    best = fit.search(start)
    if best is None:
        raise ValueError(
            "The free run of the gray box overflows at its start values. Start from a stable model; an unstable "
            "plant in a loop needs armax or arx."
        )
    if len(start) and any(len(colour) > 1 for colour in best.colours):
        # A fixed scatter, so that results repeat.
        scatter = np.random.default_rng(0).standard_normal((_SCATTERED_STARTS, len(start)))
        points = filter(None, (fit.evaluate(np.clip(start + step, *fit.bounds)) for step in scatter))
        for _, x in sorted(((point.loss, point.x) for point in points), key=lambda pair: pair[0])[:_RESTARTS]:
            other = fit.search(x)
            best = other if other and other.loss < best.loss - _CLEARLY_BETTER else best
    return best


def _open_directions(point: Point, names: tuple[str, ...]) -> Array:
    """Return a wide spread along the directions that the data do not determine, and warn of them."""
    directions = point.open_directions()
    if directions.size:
        listed = ", ".join(name for name, row in zip(names, directions, strict=True) if np.abs(row).max() > 0.01)
        warn(f"The data do not determine {listed}: other values fit as well. Name some in idgrey(..., fixed=).")
    return _OPEN * directions


def _matrix_slopes(model: idgrey, x: Array) -> Array:
    """Return the derivative of the joined matrices in each coordinate."""

    def matrices(at: Array) -> Array:
        return joined(from_control(model.system(**model.values(np.clip(at, model.lower, model.upper)))))

    centre, steps = matrices(x), np.where(x + 1e-7 <= model.upper, 1e-7, -1e-7)
    slopes = [(matrices(x + move) - centre) / step for move, step in zip(np.diag(steps), steps, strict=True)]
    return np.reshape(slopes, (len(x), *centre.shape))
