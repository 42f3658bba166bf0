import math
import threading
from itertools import count

import pytest

import sysidreg as sr
from sysidreg import deadline
from sysidreg.deadline import check_deadline, within
from sysidreg.parallel import parallel_map
from sysidreg.plants.blocks import wiener


class Ticks:
    """A clock that moves on by a second whenever it is read."""

    def __init__(self):
        self.monotonic = count().__next__


def endless():
    while True:
        try:
            check_deadline()
        except Exception:
            continue


def test_ends_a_search_and_nothing_afterwards():
    assert within(0.001, endless) is None
    check_deadline()
    assert within(math.inf, lambda: 5) == 5
    assert within(0, lambda: 1 / 0) is None
    with pytest.raises(ZeroDivisionError):
        within(60, lambda: 1 / 0)


def test_an_inner_limit_cannot_extend_the_outer_one():
    assert within(0.001, lambda: within(math.inf, endless)) is None


def test_the_limit_of_one_thread_leaves_the_others_alone(monkeypatch):
    monkeypatch.setattr(deadline, "time", Ticks())
    finished = []

    def start_another():
        thread = threading.Thread(target=lambda: finished.extend(check_deadline() for _ in range(10)))
        thread.start()
        thread.join()
        check_deadline()

    assert within(3, start_another) is None
    assert len(finished) == 10


SEARCHES = {
    "tasks": lambda data: parallel_map(abs, range(5)),
    "firreg": sr.firreg,
    "irpfir": sr.irpfir,
    "oe": lambda data: sr.oe(data, 2, 2),
    "bj": lambda data: sr.bj(data, 2, 1, 1, 2),
    "ssregest": sr.ssregest,
    "procest": lambda data: sr.procest(sr.iddata(data.y, data.u, 1.0)),
    "nlhw": sr.nlhw,
    "lolimot": sr.lolimot,
    "delayest": sr.delayest,
    "advice": sr.advice,
}


@pytest.mark.parametrize("name", SEARCHES)
def test_every_search_looks_at_the_clock(monkeypatch, name):
    monkeypatch.setattr(deadline, "time", Ticks())
    data = wiener.record(300, snr=20, seed=0)
    assert within(2, lambda: SEARCHES[name](data)) is None
