"""The estimation of one output's taps: its pilot fits, and what becomes of the priors tuned on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..checks import Array, warn
from ..priors import TC, Prior, Unpenalised
from ..priors.wrapped import placed
from ..regression import length
from ..regression.coarse import late_error
from ..regression.constraints import constrain
from ..regression.design import WHITE, Design
from ..regression.disturbance import Fit, Guess, fit_afresh, fit_from, has_enough_history, noise_polynomial
from ..regression.estimate import conclude, insured_by_arx
from ..regression.posterior import Posterior
from ..regression.scout import Scout
from ..regression.solver import Solution
from . import feedback
from .result import OutputResult
from .robust import RobustOutput
from .settings import Task
from .verdict import Verdict

_MOST_CHOSEN_TAPS = 4_000
# A given length draws a warning where later lags hold more than this share of the response.
_TOLERATED_TRUNCATION = 0.02
# A prior that beats the pilot by this much in -2 log evidence sees another disturbance than the pilot did.
_DECISIVE_GAIN = 30.0


class OutputRun:
    """One output on its way to an estimate.

    `pilot` is a fit that has found the length, the noise's colour and the transient of the unknown past. It uses
    `priors` where there are any, and otherwise whatever suits the data.
    """

    def __init__(self, task: Task, output: int, priors: Sequence[Prior], least: int) -> None:
        self.task, self.output, self.priors, self.name = task, output, priors, task.data.output_names[output]
        least_squares = bool(priors) and all(isinstance(prior, Unpenalised) for prior in priors)
        self.whiten = task.noise == "coloured" or (task.noise == "auto" and not least_squares)
        supported = task.longest // (3 * task.data.nu) if least_squares else 4 * task.longest
        self.limit = max(min(supported, task.delay + _MOST_CHOSEN_TAPS // task.data.nu), task.delay + 1)
        self.least = min(least, self.limit)
        self.scout = Scout(self._design, task.delay, task.n or self.limit)
        self.details: dict[str, Any] = {}
        self._robust = RobustOutput(task, output)
        self.nk = list(task.nk)
        self.pilot = self._robust.pilot(self._first_pilot)
        self.fed_back = self._inputs_fed_back()
        if self.fed_back:
            self._allow_for_feedback()
        elif self.pilot.is_whitened and task.data.nu == 1 and self._starts_against_itself(0):
            warn(
                f"The tap of {self.name!r} at lag 0 runs against the rest of the response, as it does under feedback. "
                "If the loop was closed, pass nk=1: the model is biased otherwise."
            )

    def reconsider(self, verdict: Verdict) -> bool:
        """Make a new pilot of the verdict's best prior where that is called for, and tell whether it was.

        A prior with poles may ring on where the pilot had faded, or explain what the pilot took for disturbance.
        """
        old, fit, theta = self.pilot, self.pilot._replace(solution=verdict.best), verdict.theta
        if not self.whiten and noise_polynomial(fit) is not WHITE:
            # Taps that may ignore the noise's colour would grow without end to fit it.
            return False
        disturbed = old.is_whitened or old.design.guessed_share > 0.3
        if disturbed and fit.solution.loss < old.solution.loss - _DECISIVE_GAIN:
            fit = self.scout.extended(fit, fit.n)
            theta = fit.solution.theta
        if (n := self.scout.wanted(fit, theta)) > fit.n:
            fit = self.scout.grown(self.scout.extended(fit, n))
        if fit.solution is not verdict.best:
            self.pilot = self._as_asked(fit)
        return self.pilot is not old

    def result(self, verdict: Verdict) -> OutputResult:
        fit, task = self.pilot, self.task
        posteriors = [self._robust.posterior(fit, part, verdict.theta) for part in verdict.parts]
        posterior = Posterior.mix(posteriors, *np.transpose([(part.weight, part.doubt) for part in verdict.parts]))
        doubt_noise = task.noise == "auto" and verdict.may_retune and not self.fed_back
        estimate = conclude(fit, verdict.parts, posterior, doubt_noise)
        if doubt_noise and verdict.is_default:
            estimate, self.details["arx_share"] = insured_by_arx(fit, estimate)
        posterior = constrain(estimate.posterior, fit.design.taps, task.constraints[self.output])
        self.details |= self._robust.details(fit, posterior.mean)
        self._warn_if_cut_short(posterior.mean)
        _warn_if_undetermined(fit.solution, self.name)
        _warn_if_insignificant(fit, posterior, self.name)
        _warn_if_the_past_dominates(fit, self.name)
        estimate = estimate._replace(posterior=posterior)
        return OutputResult.of(fit, estimate, verdict.prior(task.data.nu), verdict.details | self.details)

    def _design(self, n: int) -> Design:
        return self.task.design(self.output, n, self.nk, self._robust.tamed)

    def _first_pilot(self) -> Fit:
        if self.task.n:
            design = self._design(self.task.n)
            if _require_enough_rows(design, self.priors) or not design.guessed_count or has_enough_history(design):
                priors = list(map(placed, self.priors or [TC()] * len(design.lags), design.leads))
                fit = fit_afresh(design, priors, self.whiten)
                return fit if self.priors else self._as_asked(self.scout.second_opinion(fit))
        fit = self.scout.search()
        n = self.task.n or max(fit.n, self.least)
        return self._as_asked(fit if self.priors or n == fit.n else self.scout.extended(fit, n), n)

    def _as_asked(self, fit: Fit, n: int | None = None) -> Fit:
        """Refit with the length, the priors and the noise model that the user asked for, where they differ."""
        design = fit.design if n in (None, fit.n) else self._design(n)
        priors = list(map(placed, self.priors, design.leads)) or fit.priors
        if design is fit.design and priors == fit.priors and (self.whiten or not fit.is_whitened):
            return fit
        _require_enough_rows(design, priors)
        return fit_from(design, priors, self.whiten, Guess.from_fit(fit), None if self.priors else fit.solution.x)

    def _inputs_fed_back(self) -> list[int]:
        fit, polynomial = self.pilot, self.pilot.disturbance.polynomial
        if fit.at_rounding_level or self.task.lead:
            return []
        pairs = fit.design.residuals(fit.solution.theta, fit.disturbance, feedback.MOST_SAMPLES)
        whitened = [(np.convolve(e, polynomial, "valid"), u[len(polynomial) - 1 :]) for e, u in pairs if len(e) > 50]
        return feedback.inputs_fed_back(whitened) if whitened else []

    def _starts_against_itself(self, source: int) -> bool:
        solution, taps = self.pilot.solution, self.pilot.design.taps[source]
        std = np.sqrt(solution.noise_variance) * np.linalg.norm(solution.unit_spread[taps.start])
        return not (self.nk[source] or self.task.lead) and feedback.starts_against_itself(solution.theta[taps], std)

    def _allow_for_feedback(self) -> None:
        """Drop a tap at lag 0 that is the controller's doing, since it biases the rest."""
        for j in () if self.priors else self.fed_back:
            self.nk[j] += self._starts_against_itself(j)
        if tuple(self.nk) != self.task.nk:
            self.pilot = self._first_pilot()
        names = [self.task.data.input_names[j] for j in self.fed_back]
        self.details |= {"feedback_to": names, "nk": self.nk}
        warn(
            f"Feedback was found: the noise of {self.name!r} returns in the input {', '.join(map(repr, names))}. A FIR "
            "model of closed-loop data is consistent only for a stable plant, without a tap at lag 0 (nk=1) and with a "
            "right noise model. Check it against bj or armax, or estimate from the loop's reference signal."
        )

    def _warn_if_cut_short(self, theta: Array) -> None:
        fit, taps = self.pilot, self.pilot.n - self.task.lead
        if not self.task.n:
            if length.integrates(fit, theta) or (
                fit.n in (self.limit, fit.design.duration) and length.is_cut_short(fit, theta)
            ):
                warn(
                    f"The response of {self.name!r} has not died out within {taps} taps, so the model is cut short. "
                    "If the plant integrates, pass integrators=1; otherwise use a longer record, or data.resample."
                )
        elif fit.n < self.limit:
            scout = Scout(self._design, self.task.delay, self.limit)
            if scout.goes_on(fit, theta, _TOLERATED_TRUNCATION):
                warn(f"The response of {self.name!r} goes on past the {taps} taps. Raise n, or leave it out.")


def _require_enough_rows(design: Design, priors: Sequence[Prior]) -> bool:
    """Raise where the rows cannot determine the unpenalised taps, and tell whether there are such taps."""
    free = sum(len(span) for span, prior in zip(design.lags, priors, strict=False) if isinstance(prior, Unpenalised))
    rows = design.count - design.guessed_count
    if free and rows <= free + design.offset:
        raise ValueError(
            f"Too few samples: {rows} have a full history, and least squares needs more than {free + design.offset}. "
            "Use a kernel or fewer taps, or give the input before the record as iddata(..., past=level)."
        )
    return free > 0


def _warn_if_insignificant(fit: Fit, posterior: Posterior, output: str) -> None:
    count = fit.design.tap_count
    explained = length.energy_from(fit, posterior.mean, 0) / posterior.noise_variance
    if explained < 6 + posterior.effective_parameters and posterior.mean[:count].any() and not fit.at_rounding_level:
        warn(
            f"No response of {output!r} stands out from its noise, so the model means little. Check the channels, or "
            "excite the plant harder or for longer."
        )


def _warn_if_the_past_dominates(fit: Fit, output: str) -> None:
    if fit.disturbance.transient is None or fit.design.guessed_share < 0.5:
        return
    if late_error(fit) > max(0.5 * fit.design.y_variance, 10 * length.simulation_error(fit)):
        warn(
            f"The fit explains {output!r} mostly by the unknown input before the record, so check it on other data. "
            "Record for longer, give that input as iddata(..., past=level), or give a dead time as nk."
        )


def _warn_if_undetermined(solution: Solution, output: str) -> None:
    """Warn where an unpenalised direction is known to rounding only."""
    free = solution.penalised == 0
    if np.sum(free) > 1:
        inflation = solution.inverse_diagonal[free] * np.sum(solution.cholesky[free] ** 2, axis=1)
        if inflation.max() > 1e11:
            warn(
                f"The input excites too few frequencies to determine the unpenalised taps of {output!r}. Use a "
                "kernel, fewer taps or a richer input."
            )
