"""The outcome of tuning one output's priors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..checks import Array
from ..regression.contest import Entry, weights
from ..regression.posterior import Part
from ..regression.solver import Solution
from .settings import Task

# No candidate is exactly right, so evidence overstates its case. The bands weigh the losers this much more kindly.
_CAUTION = 5.0


class Verdict(NamedTuple):
    """The solutions to average, their entries in the report, and whether other data weights may retune them."""

    parts: list[Part]
    details: dict[str, Any]
    may_retune: bool = True
    # The user named no prior, so models without one may have a share too.
    is_default: bool = False

    @property
    def best(self) -> Solution:
        return max(self.parts, key=lambda part: part.weight).solution

    @property
    def theta(self) -> Array:
        return np.sum([part.weight * part.solution.theta for part in self.parts], axis=0)

    def prior(self, inputs: int) -> str:
        return _prior_name(self.best, inputs)


def hyperparameters(task: Task, solution: Solution) -> dict[str, Any]:
    return {"hyperparameters": dict(zip(task.data.input_names, solution.describe(), strict=False))}


def weighed(task: Task, entries: Sequence[Entry], average: bool = True) -> Verdict:
    """Average the entries by their evidence, or take the best. Report each one's score, weight and poles."""
    scores = np.array([entry.score for entry in entries])
    shares = weights(scores) if average else 1.0 * (np.arange(len(scores)) == scores.argmin())
    candidates = [
        {
            "prior": _prior_name(entry.solution, task.data.nu),
            "score": entry.score - scores.min(),
            "weight": share,
            "poles": [block.get("poles", np.zeros(0)) for block in entry.solution.describe()[: task.data.nu]],
        }
        for entry, share in zip(entries, shares, strict=True)
    ]
    triples = zip(entries, shares, weights(scores / _CAUTION), strict=True)
    parts = [Part(entry.solution, share, doubt, entry.deviations) for entry, share, doubt in triples if doubt]
    return Verdict(parts, hyperparameters(task, entries[int(scores.argmin())].solution) | {"candidates": candidates})


def _prior_name(solution: Solution, inputs: int) -> str:
    return ", ".join(dict.fromkeys(block.prior.name for block in solution.regression.blocks[:inputs]))
