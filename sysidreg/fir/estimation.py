"""The steps from a record to a FIR model, shared by `firreg` and `irpfir`.

For each output, a pilot fit finds the length, the noise's colour and the transient of the unknown past. A judge
then tunes the estimator's own priors on the pilots' statistics.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..checks import warn
from ..models.base import labels_of
from ..models.report import Report
from ..parallel import parallel_map
from ..priors import Prior
from ..regression.disturbance import Fit
from ..regression.posterior import Part
from ..regression.tuning import improve
from ..structure.excitation import warn_of_few_frequencies
from ..structure.integrators import find_integration
from ..threads import single_blas_thread
from .model import FIR
from .output import OutputRun
from .result import OutputResult
from .settings import Task
from .verdict import Verdict, hyperparameters

# Takes the pilots of all outputs, since a gray box shares its parameters among them.
Judge = Callable[[Sequence[Fit]], list[Verdict]]


@dataclass(frozen=True)
class each_output:
    """A judge that treats the outputs apart, which lets them be estimated in parallel."""

    judge: Callable[[Fit], Verdict]

    def __call__(self, pilots: Sequence[Fit]) -> list[Verdict]:
        return list(map(self.judge, pilots))


def estimate_fir(
    task: Task, method: str, priors: Sequence[Prior] = (), judge: Judge | None = None, least: int = 0
) -> dict[str, Any]:
    """Return the attributes of the model with at least `least` taps, for given `priors` or by a `judge`."""
    outputs, large = range(task.data.ny), (task.n or 0) * task.data.nu >= 1000
    with nullcontext() if large else single_blas_thread():
        warn_of_few_frequencies(task.data)
        task = _with_noticed_integrators(task) if task.may_integrate else task
        estimate = partial(_estimate_outputs, task, priors, judge, least)
        if (task.n_jobs is None and len(outputs) == 1) or not (judge is None or isinstance(judge, each_output)):
            results = estimate(outputs)
        else:
            results = [result for (result,) in parallel_map(estimate, [[output] for output in outputs], task.n_jobs)]
    return _model_fields(task, method, results)


def _estimate_outputs(
    task: Task, priors: Sequence[Prior], judge: Judge | None, least: int, outputs: Sequence[int]
) -> list[OutputResult]:
    runs = [OutputRun(task, output, priors, least) for output in outputs]
    if judge is None:
        return [run.result(_keep_pilot(task, run.pilot)) for run in runs]
    verdicts = judge([run.pilot for run in runs])
    changed = [run.reconsider(verdict) for run, verdict in zip(runs, verdicts, strict=True)]
    verdicts = judge([run.pilot for run in runs]) if any(changed) else verdicts
    return [run.result(verdict) for run, verdict in zip(runs, verdicts, strict=True)]


def _with_noticed_integrators(task: Task) -> Task:
    found = {name: find_integration(task.data, i, task.nk) for i, name in enumerate(task.data.output_names)}
    count = min(own.integrators * own.clear for own in found.values())
    if count:
        warn(
            f"The plant seems to integrate, so the model has integrators={count}. Pass that to confirm it, or "
            "integrators=0 for a plant that settles."
        )
    for name, own in found.items():
        if own.integrators > count:
            warn(
                f"The output {name!r} may integrate its input: the record does not show that it settles, so the "
                f"model's slow response is in doubt. If it does integrate, estimate it{' alone' * (len(found) > 1)} "
                f"with integrators={own.integrators}. Pass integrators={count} to confirm this model."
            )
    return task.integrating(count)


def _keep_pilot(task: Task, pilot: Fit) -> Verdict:
    solution = pilot.solution if task.criterion == "ml" else improve(pilot.solution, task.criterion)
    return Verdict([Part(solution)], hyperparameters(task, solution))


def _model_fields(task: Task, method: str, results: Sequence[OutputResult]) -> dict[str, Any]:
    data = task.data
    n, deviations = np.max([result.spread.shape[1:] for result in results], axis=0).tolist()
    taps, spread = np.zeros((data.ny, data.nu, n)), np.zeros((data.ny, data.nu, n, deviations))
    for i, result in enumerate(results):
        own, columns = result.spread.shape[1:]
        taps[i, :, :own], spread[i, :, :own, :columns] = result.taps, result.spread
    levels, fits, parameters, noise_variance = np.array([result.figures for result in results]).T
    report = Report(
        method=method,
        prior=[result.prior for result in results],
        criterion=task.criterion,
        n=n - task.lead,
        nk=[delay - task.lead for delay in task.nk],
        integrators=task.integrators,
        samples=len(data),
        input_levels=task.offset * np.sum([part.u.sum(axis=0) for part in data.experiments], axis=0) / len(data),
        fit=fits,
        effective_parameters=parameters,
        noise_variance=noise_variance,
        outputs={name: result.details for name, result in zip(data.output_names, results, strict=True)},
    )
    fields = labels_of(data) | {
        "offset": np.zeros(data.ny) if task.integrators else levels,
        "drift": levels if task.integrators else np.zeros(data.ny),
        "report": report,
        "taps": taps,
        "spread": spread,
        "lead": task.lead,
        "integrators": task.integrators,
        "noise_polynomials": tuple(result.polynomial.copy() for result in results),
        "noise_variance": noise_variance,
    }
    if task.integrators and task.offset:
        fields["offset"] = FIR._from_fields(**fields)._starting_level(data)
    return fields
