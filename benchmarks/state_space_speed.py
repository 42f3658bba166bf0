"""`n4sid` and `ssest` against sippy and Octave. Run it in the environment of requirements.txt.

The plants have two inputs, two outputs and six states, and the records 10,000 samples. Times are medians of CPU time on
one thread, and fits are those of a free run on clean data. Octave needs its control package, and is left out if absent.
"""

import os
import shutil
import subprocess
import tempfile
import warnings

import numpy as np
from classical_speed import cpu_time, state_space_case
from scipy import io
from scipy.signal import dlsim
from sippy_unipi import system_identification
from threadpoolctl import threadpool_limits

import sysidreg as sr

PLANTS = 10
# The first call loads the package's files, so the second is timed.
OCTAVE = """pkg load control; load record.mat; model = n4sid(iddata(y, u, 1), 6);
started = cputime; model = n4sid(iddata(y, u, 1), 6); seconds = cputime - started;
[A, B, C, D] = ssdata(model); save -v6 model.mat A B C D seconds"""


def ours(estimator, **options):
    def run(y, u):
        seconds, model = cpu_time(lambda: estimator(sr.iddata(y, u), 6, **options))
        return seconds, (model.A, model.B, model.C, model.D)

    return run


def with_sippy(y, u):
    seconds, model = cpu_time(system_identification, y.T, u.T, "N4SID", SS_fixed_order=6, SS_f=20)
    return seconds, (model.A, model.B, model.C, model.D)


def with_octave(y, u):
    with tempfile.TemporaryDirectory() as folder:
        io.savemat(f"{folder}/record.mat", {"y": y, "u": u})
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run(["octave-cli", "--eval", OCTAVE], cwd=folder, env=environment, check=True, capture_output=True)
        saved = io.loadmat(f"{folder}/model.mat")
    return saved["seconds"].item(), tuple(saved[name] for name in "ABCD")


def outcome(estimate, y, u, test_y, test_u):
    seconds, matrices = estimate(y, u)
    errors = dlsim((*matrices, 1), test_u)[1] - test_y
    return seconds, 100 * np.mean(1 - np.sqrt(np.mean(errors**2, axis=0)) / test_y.std(axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    estimators = {"n4sid": ours(sr.n4sid), "n4sid, nk given": ours(sr.n4sid, nk=1), "ssest": ours(sr.ssest)}
    estimators |= {"sippy N4SID": with_sippy} | ({"Octave n4sid": with_octave} if shutil.which("octave-cli") else {})
    cases = list(map(state_space_case, range(PLANTS)))
    print(f"{'':16} median ms  mean fit")
    with threadpool_limits(1):
        for name, estimate in estimators.items():
            seconds, fits = np.transpose([outcome(estimate, *case) for case in cases])
            print(f"{name:16} {1e3 * np.median(seconds):9.1f} {fits.mean():9.2f}", flush=True)
    print("Targets: n4sid twice as fast as Octave and ten times as fast as sippy; ssest no slower than sippy.")
