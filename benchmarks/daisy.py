"""An estimator with default settings on eight DaISy records, three splits each.

It estimates on the first 60 %, on the first 75 % and on the last half of a record, from the bare samples. The whole
record is simulated, and the rest is scored; in the third case that is the samples from a tenth to half of the record.
"""

import argparse
import time

import numpy as np
from timing import PUBLIC_DATA, timed

import sysidreg as sr

# The input and output columns.
SETS = {
    "hair_dryer": ([0], [1]),
    "robot_arm": ([0], [1]),
    "cd_player_arm": ([0, 1], [2, 3]),
    "glass_furnace": ([1, 2, 3], [4, 5, 6]),
    "heat_exchanger": ([1], [2]),
    "heating_system": ([1], [2]),
    "winding": ([0, 1, 2, 3, 4], [5, 6]),
    "steam_generator": ([1, 2, 3, 4], [5, 6, 7, 8]),
}
# The shares of a record from and to which it is estimated, and from and to which it is scored.
SPLITS = ((0, 0.6, 0.6, 1), (0, 0.75, 0.75, 1), (0.5, 1, 0.1, 0.5))


def record(name):
    (path,), (inputs, outputs) = (PUBLIC_DATA / f"daisy_{name}").glob("*.dat"), SETS[name]
    return sr.iddata.read(path, inputs=inputs, outputs=outputs)


def trial(estimate, data, split):
    """Return the fit on the scored samples, and the CPU seconds of the estimate."""
    first, stop, scored_first, scored_stop = (int(share * len(data)) for share in split)
    started = time.process_time()
    model = timed(estimate, data[first:stop].forget())[1]
    seconds, y = time.process_time() - started, data.y[scored_first:scored_stop]
    error = model.sim(data).y[scored_first:scored_stop] - y
    return np.mean(100 * (1 - np.linalg.norm(error, axis=0) / np.linalg.norm(y - y.mean(axis=0), axis=0))), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("estimator", nargs="?", default="firreg", help="such as firreg, irpfir or ssregest")
    estimate, rows = getattr(sr, parser.parse_args().estimator), []
    print(f"{'record':16} {'first 60 %':>10} {'first 75 %':>10} {'last half':>10} {'mean':>6} {'CPU s':>6}")
    for name in SETS:
        fits, seconds = np.transpose([trial(estimate, record(name), split) for split in SPLITS])
        rows.append((fits.mean(), seconds.sum()))
        print(f"{name:16}", *(f"{fit:10.1f}" for fit in fits), f"{fits.mean():6.1f} {seconds.sum():6.1f}", flush=True)
    print(f"mean fit {np.mean(rows, axis=0)[0]:.1f}, in {np.sum(rows, axis=0)[1]:.1f} s of CPU")
