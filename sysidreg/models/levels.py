"""The level and the drift that a record shows beyond those of a linear model."""

import numpy as np
from scipy import linalg

from ..checks import Array, held_warnings
from ..data.record import iddata
from ..lti.initial_state import fit_state
from ..lti.innovations import predictor_of
from ..lti.statespace import Realisation
from .dynamics import LinearDynamics

# A level or a start is fitted to so many samples at most, which bounds the cost on a long record.
LONGEST_PAST = 8192
# A record has a level of its own if that lies so many standard errors from the model's offset.
_EVIDENT = 4.0


def own_level(model: LinearDynamics, part: iddata, samples: float) -> Array:
    """Return by how much an experiment evidently lies above an offset that was estimated from so many `samples`."""
    if not (model.offset.any() and model._noise_floor().all() and np.isfinite(samples)):
        return np.zeros(model.ny)
    recent = part.with_history()[-LONGEST_PAST:].forget()
    # An integrator has no level but its state.
    if model._first_lag() or not model._predictor_memory()[1] or model._memory() is None:
        return np.zeros(model.ny)
    (level,), (factor,) = _polynomial(model, recent, np.ones(model.ny, dtype=int))
    error = np.linalg.norm(factor, axis=1) * np.sqrt(1 + len(recent) / samples)
    return np.where(np.abs(level) > _EVIDENT * error, level, 0.0)


def on_one_level(model: LinearDynamics, data: iddata) -> iddata:
    """Return the experiments that a model was estimated on, each moved from its own offset to the model's."""
    if len(data.experiments) == 1:
        return data
    return data._map(lambda part: part._replace(_y=part._y - own_level(model, part, len(data))))


def drift_fields(model: LinearDynamics, data: iddata) -> dict[str, Array]:
    """Return the `offset` and `_resting` of a discrete model whose integrators sum a constant along with the input."""
    counts, bare = model._integrator_counts() + 1, model._replace(offset=np.zeros(model.ny))
    terms, parts = int(counts.max()), [part.with_history()[:LONGEST_PAST] for part in data.experiments]
    runs = np.stack([bare._free_run(np.tile(unit, (terms, 1)), unit) for unit in np.eye(model.nu)], axis=-1)
    by_input = np.tensordot(np.linalg.inv(np.vander(np.arange(terms), terms, True)), runs, 1)
    fits = [_polynomial(bare, part, counts)[0] for part in parts]
    own = np.average(fits, axis=0, weights=np.array(list(map(len, parts)), dtype=float))
    # The errors do not show the level that the integrators hold, so it is taken from the first outputs.
    missed = np.mean([part.y[0] - bare._simulate(part[:1])[0] for part in parts], axis=0) - own[0]
    held = np.hstack(list(by_input[1:]))
    offset, own[0] = own[0] + held @ np.linalg.lstsq(held, missed, rcond=1e-6)[0], 0
    seconds = (model.Ts or 1.0) ** np.arange(terms)
    return {"offset": offset, "_resting": np.dstack([by_input, own]) / seconds[:, None, None]}


def _polynomial(model: LinearDynamics, record: iddata, counts: Array) -> tuple[Array, Array]:
    """Fit `counts` powers of the sample's number to each output, by the one-step errors and with a free start.

    Return their factors (terms, ny), and the spread of those, (terms, ny, deviations).
    """
    with np.errstate(over="ignore", invalid="ignore"), held_warnings():
        innovations = model._innovations(model._bridged(record))
    weights = ~record.filled * model._output_weights(record)
    if model._has_states:
        F, B, C, _ = model._predictor()
    else:
        # The start of a FIR model is not fitted, so the samples that it affects do not count.
        F, B, C, _ = predictor_of(model._noise_realisation())
        weights[: int(model._predictor_memory()[0])] = 0
    # These states run through the powers 1, k, k^2, ... times their factors, and the first of each is its sum.
    powers = linalg.block_diag(*(linalg.pascal(count, "upper").astype(float) for count in counts))
    sums = linalg.block_diag(*(np.eye(1, count) for count in counts))
    A = np.block([[F, B[:, -model.ny :] @ sums], [np.zeros((len(powers), len(F))), powers]])
    system = Realisation(A, np.zeros((len(A), 0)), np.hstack([-C, sums]), np.zeros((model.ny, 0)))
    state, factor = fit_state(system, innovations, weights)
    table = np.zeros((model.ny, counts.max(), 1 + factor.shape[1]))
    table[np.arange(counts.max()) < counts[:, None]] = np.column_stack([state, factor])[len(F) :]
    return table[..., 0].T, table[..., 1:].swapaxes(0, 1)
