"""ARMA models beside statsmodels: time, likelihood, and how often the forecast bands hold the truth.

Usage: time_series.py [series] [samples]
"""

import sys
import time
import warnings

import numpy as np
from scipy import signal
from statsmodels.tsa.statespace.sarimax import SARIMAX

import sysidreg as sr

STEPS, ORIGINS, LEAD = 20, 10, 500


def random_polynomial(rng, order):
    """Return a polynomial whose roots have radii from 0.4 to 0.95."""
    pairs = rng.uniform(0.4, 0.95, order // 2) * np.exp(1j * rng.uniform(0, np.pi, order // 2))
    real = rng.uniform(0.4, 0.95, order % 2) * rng.choice([-1, 1], order % 2)
    return np.poly([*pairs, *pairs.conj(), *real]).real


def cpu_time(function, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    return time.process_time() - start, result


def trial(rng, na, nc, samples):
    """Return both times, our lead in statsmodels' own log likelihood, and the coverage of both 95 % bands."""
    noise = rng.standard_normal(LEAD + samples + STEPS * ORIGINS)
    y = 3 + signal.lfilter(random_polynomial(rng, nc), random_polynomial(rng, na), noise)[LEAD:]
    data, peer = sr.iddata(y), SARIMAX(y[:samples], order=(na, 0, nc), trend="c")
    ours, model = cpu_time(sr.armax, data[:samples], na, 0, nc)
    theirs, fitted = cpu_time(peer.fit, disp=False)
    likelihood = peer.loglike(np.r_[model.offset * model.A.sum(), -model.A[1:], model.C[1:], model.noise_variance])
    inside = []
    for origin in samples + STEPS * np.arange(ORIGINS):
        bands = (
            np.squeeze(model.forecast(data[:origin], STEPS).band()),
            fitted.apply(y[:origin]).get_forecast(STEPS).conf_int().T,
        )
        future = y[origin : origin + STEPS]
        inside.append([np.mean((lower < future) & (future < upper)) for lower, upper in bands])
    return ours, theirs, likelihood - fitted.llf, *np.mean(inside, axis=0)


def main(series=25, samples=1000):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    print(
        "order   ours [ms]  theirs [ms]  ratio  log likelihood: least, median, most  below -1  coverage [%]: ours, peer"
    )
    for na, nc in ((1, 1), (2, 1), (2, 2), (4, 3)):
        ours, theirs, lead, *covered = np.transpose([trial(rng, na, nc, samples) for _ in range(series)])
        times = 1e3 * np.median([ours, theirs], axis=1)
        leads = ", ".join(f"{value:.2f}" for value in np.percentile(lead, [0, 50, 100]))
        print(
            f"{(na, nc)!s:7} {times[0]:9.1f}  {times[1]:11.1f}  {times[1] / times[0]:5.1f}  {leads:>35}  "
            f"{np.sum(lead < -1):8}  {100 * covered[0].mean():.1f}, {100 * covered[1].mean():.1f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
