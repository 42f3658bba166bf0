"""What a record may hold that a nonlinear model, which has no noise model, would follow."""

import numpy as np

from ..checks import warn
from ..data.record import iddata
from ..structure.feedback import find_feedback
from ..structure.outliers import warn_of_glitches


def warn_of_glitches_and_feedback(data: iddata) -> None:
    warn_of_glitches(data)
    for i, j in np.argwhere(find_feedback(data))[:1]:
        warn(
            f"The output {data.output_names[i]!r} seems to be fed back to {data.input_names[j]!r}. That biases a model "
            "without a noise model, unless the noise is small. Check its linearisation against sr.ssregest(data)."
        )
