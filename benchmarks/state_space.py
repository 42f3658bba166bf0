"""`ssest` against the true Kalman filter on random plants with process noise.

The plants have up to three inputs and outputs and up to ten states. The one-step errors are taken on a fresh record.
A plant's modes count as showing in the data if the best model with one state less, found from the true one, predicts
worse by more than twice what BIC charges for that state.

    python benchmarks/state_space.py --seeds 1000 1100
"""

import argparse
import time
import warnings
from typing import NamedTuple

import control as ct
import numpy as np
from scipy import linalg

import sysidreg as sr
from sysidreg.lti.innovations import predictor_of, with_gain
from sysidreg.lti.reduction import balance
from sysidreg.lti.statespace import Realisation
from sysidreg.parametric.state_space.innovations import Signals
from sysidreg.parametric.state_space.innovations_fit import Fit

SAMPLES, SETTLED = 4000, 200


class NoisyPlant(NamedTuple):
    """x' = A x + B u + w, y = C x + v, where w and v are white with the covariances Q and R."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    Q: np.ndarray
    R: np.ndarray

    @classmethod
    def draw(cls, rng, order, ny, nu):
        """Draw pole radii of 0.4 to 0.95. Each kind of noise has a twentieth of the power of the response."""
        blocks = []
        while (left := order - sum(map(len, blocks))) > 0:
            radius, angle = rng.uniform(0.4, 0.95), rng.uniform(0.1, 2.5)
            pair = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            blocks.append(radius * (pair if left > 1 and rng.random() < 0.7 else np.eye(1)))
        A, (B, C, G) = linalg.block_diag(*blocks), map(rng.standard_normal, [(order, nu), (ny, order), (order, order)])
        response, noise = (np.diag(C @ linalg.solve_discrete_lyapunov(A, M @ M.T) @ C.T) for M in (B, G))
        return cls(A, B, C, G @ G.T * response.sum() / noise.sum() / 20, np.diag(response / 20))

    def record(self, rng, samples):
        u = rng.standard_normal((samples + SETTLED, self.B.shape[1]))
        w, v = (rng.multivariate_normal(np.zeros(len(S)), S, len(u)) for S in (self.Q, self.R))
        system = Realisation(self.A, np.hstack([self.B, np.eye(len(self.A))]), self.C, None)
        system = system._replace(D=np.zeros((len(self.C), system.B.shape[1])))
        y = system.simulate(np.hstack([u, w]), np.zeros(len(self.A))) + v
        return sr.iddata(y[SETTLED:], u[SETTLED:], 1.0)

    def innovations(self):
        K = ct.dlqe(self.A, np.eye(len(self.A)), self.C, (self.Q + self.Q.T) / 2, self.R)[0]
        return with_gain(Realisation(self.A, self.B, self.C, np.zeros((len(self.C), self.B.shape[1]))), K)


def modes_show(plant, data):
    """Tell whether the record needs all states of the plant, without a look at the estimate."""
    order = len(plant.A)
    if order == 1:
        return True
    signals = Signals.of(data, (1,) * data.nu, True, order)
    true = Fit.at(signals, signals.scaled(plant.innovations()), np.eye(data.ny)).refined()
    smaller = Fit.at(signals, balance(true.system).truncated(order - 1), true.covariance).refined()
    return smaller.loss - true.loss > 2 * np.log(len(data)) * (data.nu + 2 * data.ny)


def outcome(estimator, seed):
    """Return the ratio of the error variances, whether the order is right and the modes show, and the CPU time."""
    rng = np.random.default_rng(seed)
    plant = NoisyPlant.draw(rng, rng.integers(1, 11), *rng.integers(1, 4, 2))
    data, test = plant.record(rng, SAMPLES), plant.record(rng, SAMPLES)
    started = time.process_time()
    model = estimator(data)
    seconds = time.process_time() - started
    best = predictor_of(plant.innovations()).simulate(np.hstack([test.u, test.y]), np.zeros(len(plant.A)))
    ours, least = (np.mean((test.y - y)[SETTLED:] ** 2, axis=0) for y in (model.predict(test).y, best))
    return np.mean(ours / least), model.report.order == len(plant.A), modes_show(plant, data), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--estimator", choices=["ssest", "n4sid"], default="ssest")
    parser.add_argument("--seeds", nargs=2, type=int, default=(1000, 1100), metavar=("FIRST", "STOP"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sr.IdentificationWarning)
    seeds = np.arange(*arguments.seeds)
    ratio, right, shows, seconds = np.transpose([outcome(getattr(sr, arguments.estimator), seed) for seed in seeds])
    print(f"error variance above the Kalman filter's: median {100 * (np.median(ratio) - 1):.1f} % (target 3)")
    print(f"within 10 % on {np.sum(ratio < 1.1)} of {len(seeds)} (target 97 %); worst {100 * (ratio.max() - 1):.1f} %")
    print(f"order right on {right @ shows:.0f} of the {shows.sum():.0f} whose modes show (target 85 %)")
    print(f"order right on {right.sum():.0f} of all; missed where the modes show: seeds {seeds[shows > right]}")
    print(f"CPU s a fit: median {np.median(seconds):.2f}, most {seconds.max():.2f}")
