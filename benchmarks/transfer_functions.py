"""How often `tfest` ends in a bad optimum, and how well its standard errors cover, on random plants with dead time.

The plants have one to four poles and fewer zeros, on either side of the imaginary axis. Records have 1,000 samples and
an SNR of 20 dB, and begin while the plant is moving. An optimum is bad if its squared error is more than 5 % above that
of the true plant. Coverage is the share of true values within 1.96 standard errors.

    python benchmarks/transfer_functions.py --seeds 1000 1100
"""

import argparse
import time
import warnings

import numpy as np
from scipy import signal

import sysidreg as sr

SAMPLES, LEAD, FINE = 1000, 400, 20


def random_roots(rng, count):
    """Draw stable roots of 0.03 to 1 rad/s, with pairs damped by 0.1 to 0.9."""
    roots = []
    while len(roots) < count:
        size, zeta = np.exp(rng.uniform(np.log(0.03), 0)), rng.uniform(0.1, 0.9)
        pair = size * (-zeta + np.array([1j, -1j]) * np.sqrt(1 - zeta**2))
        roots += list(pair) if count - len(roots) > 1 and rng.random() < 0.5 else [-size]
    return np.array(roots)


def random_case(seed):
    """Return a record with Ts = 1, the inputs before it, its noise, and the plant's polynomials and dead time."""
    rng = np.random.default_rng(seed)
    den = np.poly(random_roots(rng, rng.integers(1, 5))).real
    num = np.atleast_1d(np.poly(random_roots(rng, rng.integers(len(den) - 1)) * rng.choice([1, 1, -1]))).real
    num, steps = num * den[-1] / num[-1], int(rng.integers(20 * FINE))
    u = np.repeat(rng.choice([-1.0, 1.0], SAMPLES + LEAD), rng.geometric(0.15, SAMPLES + LEAD))[: SAMPLES + LEAD]
    # On this finer grid the dead time is a whole number of steps.
    fine = np.pad(np.repeat(u, FINE), (steps, 0))[: FINE * len(u)]
    system = sr.idss.from_coefficients(*signal.cont2discrete(signal.tf2ss(num, den), 1 / FINE)[:4])
    y = system.sim(fine, past="zero")[::FINE][LEAD:]
    noise = rng.normal(0, y.std() / 10, SAMPLES)
    return sr.iddata(y + noise, u[LEAD:], 1.0), np.append(0, u[:LEAD]), noise, num, den, steps / FINE


def outcome(seed, is_given):
    data, earlier, noise, num, den, delay = random_case(seed)
    started = time.process_time()
    model = sr.tfest(data, len(den) - 1, len(num) - 1, delay=delay if is_given else "estimate")
    seconds = time.process_time() - started
    # The estimator is not told of the earlier inputs, but the score must not blame it for a guessed start.
    excess = np.mean((data.y - model.sim(data, past=earlier).y) ** 2) / np.mean(noise**2)
    estimates, errors = (np.array(list(own.values())) for own in (model.parameters, model.parameters_std))
    covered = np.abs(estimates - [*num, *den[1:], delay][: len(errors)]) < 1.96 * errors
    s, bode = 1j * np.geomspace(0.03, 1, 10), model.bode(np.geomspace(0.03, 1, 10))
    true = np.polyval(num, s) / np.polyval(den, s) * np.exp(-delay * s)
    lower, upper = bode.band()
    in_band = np.mean((lower[0, 0] <= np.abs(true)) & (np.abs(true) <= upper[0, 0]))
    return excess, covered.sum(), len(covered), abs(model.dcgain() - 1) < 1.96 * model.dcgain_std(), in_band, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs=2, type=int, default=(1000, 1100), metavar=("FIRST", "STOP"))
    parser.add_argument("--given-delay", action="store_true", help="tell the estimator the true dead time")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sr.IdentificationWarning)
    seeds = np.arange(*arguments.seeds)
    excess, covered, counts, gain, band, seconds = np.transpose([outcome(s, arguments.given_delay) for s in seeds])
    print(f"bad optima: {np.sum(excess > 1.05)} of {len(seeds)} (target 2 %), seeds {seeds[excess > 1.05]}")
    shares = (
        f"parameters {covered.sum() / counts.sum():.1%}, static gain {gain.mean():.1%}, magnitude {band.mean():.1%}"
    )
    print(f"coverage: {shares} (target 90 to 99 %)")
    print(f"CPU s a fit: median {np.median(seconds):.2f}, most {seconds.max():.2f}")
