"""The errors of deeprfir on the public nonlinear benchmarks. Only max_time and the data differ between the rows.

Name the rows to run. Without names, the quick ones run: about a minute.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import daisy
import numpy as np
import records
from timing import timed

import sysidreg as sr
from sysidreg.display import format_table
from sysidreg.plants import bouc_wen

UNITS = {"1e-5 m": 1e-5, "mV": 1e-3, "V": 1.0, "-": 1.0}
HEADER = ["row", "test signal", "RMSE", "required", "aim", "unit", "seconds", "samples"]


class Row(NamedTuple):
    """A benchmark with its budget in seconds, and the required and the aimed-at RMSE of each test signal.

    Without `targets`, the error of firreg is required.
    """

    benchmark: Callable[[], records.Benchmark]
    max_time: float | None
    unit: str
    targets: dict[str, tuple] | None


def simulated(realisations):
    return lambda: records.bouc_wen()._replace(train=bouc_wen.record(realisations, seed=0))


def short(name):
    def benchmark():
        train, test = daisy.record(name).split(0.6)
        return records.Benchmark(train, {"last 40 %": test}, 0)

    return benchmark


ROWS = {
    "bouc-wen-2min": Row(simulated(128), 120, "1e-5 m", {"multisine": (1.2, "-"), "sweep": (1.1, "-")}),
    "bouc-wen-20min": Row(simulated(128), 1200, "1e-5 m", {"multisine": (0.55, 0.35), "sweep": (0.65, 0.35)}),
    "bouc-wen-five": Row(simulated(5), 300, "1e-5 m", {"multisine": (2.0, 1.2), "sweep": (2.0, 1.2)}),
    "wiener-hammerstein-35s": Row(records.wiener_hammerstein, 35, "mV", {"test": (0.9, "-")}),
    "wiener-hammerstein-15min": Row(records.wiener_hammerstein, 900, "mV", {"test": (0.30, 0.23)}),
    "silverbox": Row(records.silverbox, 900, "mV", {"multisine": (0.33, 0.25)}),
    "tanks": Row(records.cascaded_tanks, None, "V", None),
    "hair-dryer": Row(short("hair_dryer"), None, "-", None),
    "robot-arm": Row(short("robot_arm"), None, "-", None),
    "heating-system": Row(short("heating_system"), None, "-", None),
}
QUICK = ["simulator", "wiener-hammerstein-35s", "tanks"]


def network_lines(name, max_time):
    row = ROWS[name]
    benchmark = row.benchmark()
    seconds, network = timed(sr.deeprfir, benchmark.train, max_time=max_time or row.max_time, progress=False)
    print(f"{name}: {network!r}", network.report, "", sep="\n", flush=True)
    targets = row.targets
    if targets is None:
        linear = timed(sr.firreg, benchmark.train)[1]
        targets = {test: (error / UNITS[row.unit], "-") for test, error in benchmark.rmse(linear).items()}
    for test, error in benchmark.rmse(network).items():
        yield [name, test, error / UNITS[row.unit], *targets.get(test, "--"), row.unit, seconds, len(benchmark.train)]


def simulator_lines():
    official = records.bouc_wen().tests["multisine"]
    seconds, y = timed(bouc_wen.simulate, official.u, periodic=True)
    error = np.sqrt(np.mean((y - official.y) ** 2))
    yield ["simulator", "multisine", error, 3e-7, "-", "m", seconds, len(y)]
    seconds, data = timed(bouc_wen.record, 128, seed=0)
    yield ["simulator", "-", "-", "30 s", "-", "-", seconds, len(data)]


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("rows", nargs="*", metavar="row", help=", ".join(["simulator", *ROWS]))
    arguments.add_argument("--max-time", type=float, help="seconds, in place of each row's own budget")
    options = arguments.parse_args()
    for unknown in set(options.rows) - {"simulator", *ROWS}:
        arguments.error(f"unknown row {unknown}; see --help")
    for name in options.rows or QUICK:
        lines = simulator_lines() if name == "simulator" else network_lines(name, options.max_time)
        print(format_table(HEADER, list(lines)), end="\n\n", flush=True)
