"""firreg and irpfir against impulseest, and on large jobs. Run it in the environment of requirements.txt.

Times run from the user's call to the finished model, with default thread settings.
"""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from impulseest import impulseest
from scipy import signal
from timing import timed

import sysidreg as sr
from sysidreg.plants.banks import random_plant

TAPS = 100


def case(N, seed):
    plant = random_plant(4, radii=(0.4, 0.95), seed=seed)
    data = plant.record(N, snr=10, excitation="white", seed=seed)
    return plant, data.y[:, 0].copy(), data.u[:, 0].copy()


def tc(y, u, n=TAPS):
    return sr.firreg(sr.iddata(y, u), n, kernel="TC")


def against_peer(job, estimate, kernel, N, plants, target):
    times, errors = [], []
    for plant, y, u in (case(N, seed) for seed in range(500, 500 + plants)):
        mine, model = timed(estimate, y, u)
        theirs, taps = timed(impulseest, u, y, n=TAPS, RegularizationKernel=kernel)
        times.append((mine, theirs))
        errors.append([np.sum((np.ravel(found) - plant.taps(TAPS)) ** 2) for found in (model.taps, taps)])
    mine, theirs = 1e3 * np.median(times, axis=0)
    error = np.exp(-np.mean(np.diff(np.log(errors))))
    print(
        f"{job:24} {kernel:6} {N:6} {mine:8.1f} {theirs:8.0f} {theirs / mine:6.1f} {target:6} {error:12.2f}", flush=True
    )


def peak_megabytes(function, *arguments, **keywords):
    tracemalloc.start()
    function(*arguments, **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def best_of(count, function, *arguments, **keywords):
    return min(timed(function, *arguments, **keywords)[0] for _ in range(count))


def long_records():
    print("\nTC, n = 100          s  FFT correlations  MB beyond the data  (targets at 1e6: 10 and 150)")
    for N in (250_000, 1_000_000, 4_000_000):
        _, y, u = case(N, 0)
        seconds, correlation = best_of(3, tc, y, u), best_of(3, signal.correlate, y, u, method="fft")
        memory = peak_megabytes(sr.firreg, sr.iddata(y, u), TAPS, kernel="TC")
        print(f"N = {N:<10,} {seconds:7.3f} {seconds / correlation:17.1f} {memory:19.1f}")
    with tempfile.TemporaryDirectory() as folder:
        for name, values in zip("yu", case(10_000_000, 0)[1:], strict=True):
            np.save(Path(folder) / name, values)
        y, u = (np.load(Path(folder) / f"{name}.npy", mmap_mode="r") for name in "yu")
        print(f"N = 1e7, mapped {timed(tc, y, u)[0]:6.3f} {'':17} {peak_megabytes(tc, y, u):19.1f}")


def large_models():
    slow = random_plant(4, radii=(0.99, 0.997), angle=0.05, seed=0).record(100_000, snr=20, seed=0)
    print(f"\nTC, n = 2,000, N = 100,000: {timed(sr.firreg, slow, 2000, kernel='TC')[0]:.2f} s (target 5)")
    rng = np.random.default_rng(0)
    u = rng.standard_normal((11_000, 5))
    plants = [[random_plant(3, seed=rng) for _ in range(5)] for _ in range(3)]
    y = np.column_stack([sum(plant.respond(z) for plant, z in zip(row, u.T, strict=True)) for row in plants])
    data = sr.iddata((y + 0.3 * y.std(axis=0) * rng.standard_normal(y.shape))[1000:], u[1000:])
    for kernel, target in (("TC", 2), ("auto", 10)):
        seconds = timed(sr.firreg, data, TAPS, kernel=kernel)[0]
        print(f"{kernel}, 5 inputs, 3 outputs, n = 100, N = 10,000: {seconds:.2f} s (target {target})")


if __name__ == "__main__":
    timed(tc, *case(500, 0)[1:])
    print("job, n = 100             peer        N  ours ms  peer ms  ratio target  error ratio")
    against_peer("firreg, TC", tc, "TC", 500, 21, 80)
    against_peer("firreg, TC", tc, "TC", 10_000, 11, 80)
    against_peer("irpfir, order 2", lambda y, u: sr.irpfir(sr.iddata(y, u), 2, TAPS), "DC", 500, 11, 10)
    against_peer("firreg, default prior", lambda y, u: sr.firreg(sr.iddata(y, u), TAPS), "DC", 500, 11, 15)
    long_records()
    large_models()
