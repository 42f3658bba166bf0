"""The band and the order of an input."""

import numpy as np
import pytest

import sysidreg as sr
from sysidreg.structure.excitation import excitation_order, find_excitation


def test_band_lines_moves_and_order():
    time = np.arange(2000)
    u = [sr.idinput(2000, "multisine", band=(0.2, 0.6), seed=0), np.sin(0.3 * time) + np.sin(time), time > 500]
    data = sr.iddata(time, np.column_stack(u))
    multisine, sines, step = find_excitation(data)
    assert multisine.band == pytest.approx((0.2, 0.6), abs=0.01)
    assert (multisine.is_tonal, sines.is_tonal, step.is_tonal, step.moves) == (False, True, False, 1)
    assert (excitation_order(data, 1), excitation_order(data, 2)) == (4, None)
