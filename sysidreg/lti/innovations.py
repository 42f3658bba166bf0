"""The innovations form x' = A x + B u + K e, y = C x + D u + e, as a system whose inputs are u and then e."""

import numpy as np

from ..checks import Array
from .statespace import Realisation


def plant_of(system: Realisation) -> Realisation:
    """Return the part of an innovations model that u drives."""
    nu = system.B.shape[1] - len(system.C)
    return system._replace(B=system.B[:, :nu], D=system.D[:, :nu])


def with_gain(plant: Realisation, K: Array) -> Realisation:
    """Return the innovations model of a plant with the Kalman gain `K`."""
    return plant._replace(B=np.hstack([plant.B, K]), D=np.hstack([plant.D, np.eye(len(plant.C))]))


def predictor_of(system: Realisation) -> Realisation:
    """Return the system from (u, y) to the one-step prediction of y."""
    (A, B, C, D), K = plant_of(system), system.B[:, -len(system.C) :]
    return Realisation(A - K @ C, np.hstack([B - K @ D, K]), C, np.hstack([D, np.zeros((len(C), len(C)))]))
