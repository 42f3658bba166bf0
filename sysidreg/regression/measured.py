"""A regression on just those rows whose output was measured."""

from collections.abc import Sequence

import numpy as np

from ..checks import Array
from ..data.record import iddata
from .design import Design, Disturbance, Experiment
from .statistics import Statistics


class MeasuredDesign(Design):
    """Leaves out the rows whose output is NaN. The noise must be white and the past known, so that rows stand alone."""

    def __init__(self, experiments: Sequence[Experiment], lags: Sequence[range], offset: bool) -> None:
        super().__init__(_zeroed(experiments), lags, offset)
        outputs = np.concatenate([experiment.y for experiment in experiments])
        self.experiments, self.count = experiments, int(np.count_nonzero(~np.isnan(outputs)))
        self.y_centre = offset * np.nansum(outputs) / max(self.count, 1)

    def statistics(self, disturbance: Disturbance, around: Array | None = None) -> Statistics:
        measured = ~np.isnan(np.concatenate([experiment.y for experiment in self.experiments]))
        if measured.all():
            return super().statistics(disturbance, around)
        products, done = np.zeros((self.size + 1,) * 2), 0
        for rows in self.with_experiments(_zeroed(self.experiments)).body_rows(disturbance.polynomial, around):
            kept, done = rows[measured[done : done + len(rows)]], done + len(rows)
            products += kept.T @ kept
        return Statistics(products, float(measured.sum()))


def with_gaps(design: Design, data: iddata, output: int) -> Design:
    """Put NaN in place of the filled outputs, in a design that has a row for each sample of `data`."""
    pairs = zip(design.experiments, data.experiments, strict=True)
    marked = [own._replace(y=np.where(part.filled[:, output], np.nan, own.y)) for own, part in pairs]
    return design.with_experiments(marked)


def _zeroed(experiments: Sequence[Experiment]) -> list[Experiment]:
    return [experiment._replace(y=np.nan_to_num(experiment.y)) for experiment in experiments]
