"""One output's estimation under a loss that outliers cannot dominate."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..checks import Array
from ..regression.design import Experiment
from ..regression.disturbance import Fit
from ..regression.posterior import Part, Posterior
from ..regression.robust import Residuals, minimise_loss
from .settings import Task

_MOST_ROUNDS = 60
# In units of the noise's scale.
_FAR = 1e3


class RobustOutput:
    """Tames an output's outliers, so that least squares can tune on it. Under the squared loss it does nothing."""

    def __init__(self, task: Task, output: int) -> None:
        self.task, self.output = task, output
        self.tamed: list[Array] | None = None
        self._details: dict[str, Any] = {}

    def pilot(self, search: Callable[[], Fit]) -> Fit:
        """Return the pilot that `search` finds on `tamed`: the fit plus its clipped residual."""
        fit, scale = search(), np.inf
        for _ in range(_MOST_ROUNDS if self.task.loss != "squared" else 0):
            fitted, errors, residuals = self._residuals(fit, fit.solution.theta)
            self.tamed = [own + residuals.tamed(error) for own, error in zip(fitted, errors, strict=True)]
            fit = search()
            if residuals.scale > 0.95 * scale:
                break
            scale = residuals.scale
        return fit

    def posterior(self, fit: Fit, part: Part, theta: Array) -> Posterior:
        """Minimise the loss exactly, under a prior that was tuned on the tamed outputs."""
        design, posterior = fit.design, part.posterior()
        settled = self.task.loss == "squared" or fit.is_whitened or fit.at_rounding_level
        if settled or not part.weight or design.guessed_count == design.count:
            return posterior
        fitted, errors, residuals = self._residuals(fit, theta)
        loss, far = residuals.loss(self.task.loss), _FAR * residuals.scale
        self._details["loss"] = {"name": self.task.loss, **loss._asdict()}
        # Far out every loss is linear, so moving an outlier in changes no minimum, and saves digits.
        triples = zip(design.experiments, fitted, errors, strict=True)
        measured = [experiment._replace(y=own + error.clip(-far, far)) for experiment, own, error in triples]
        rows, head = design.with_experiments(measured).body_rows, design.head_products(fit.disturbance)[0]
        mean, variance = minimise_loss(part.solution, loss, rows, head)
        spread = posterior.spread * np.sqrt(variance / posterior.noise_variance)
        return posterior._replace(mean=mean, spread=spread, noise_variance=variance)

    def details(self, fit: Fit, theta: Array) -> dict[str, Any]:
        """Return the report's entries."""
        if self.task.loss == "squared":
            return {}
        _, errors, residuals = self._residuals(fit, theta)
        found = [np.zeros(0, int)] * len(self.task.data.experiments)
        triples = zip(self.task.first_samples(), errors, fit.design.experiments, strict=True)
        for (number, first), error, experiment in triples:
            rows = residuals.outliers(error)
            found[number] = first + rows[rows >= fit.design.dropped_rows(experiment, fit.disturbance)]
        return self._details | {"noise_scale": residuals.scale, "outliers": found if len(found) > 1 else found[0]}

    @cached_property
    def _measured(self) -> Sequence[Experiment]:
        return self.task.design(self.output, self.task.delay + 1, self.task.nk).experiments

    def _residuals(self, fit: Fit, theta: Array) -> tuple[list[Array], list[Array], Residuals]:
        """Return the fitted outputs, and the residuals of the measured ones, which the fit may have seen tamed."""
        design, seen = fit.design, fit.design.experiments
        fitted = [own.y - error for own, error in zip(seen, design.errors(theta, fit.disturbance), strict=True)]
        errors = [raw.y - own for raw, own in zip(self._measured, fitted, strict=True)]
        explained = [
            error[design.dropped_rows(own, fit.disturbance) :] for error, own in zip(errors, seen, strict=True)
        ]
        return fitted, errors, Residuals(np.concatenate(explained), fit.solution.effective_parameters)
