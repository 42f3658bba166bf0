"""What a steady-state predictor has to unlearn where it was fed outputs that were not measured."""

import numpy as np

from ..checks import Array
from .statespace import NEGLIGIBLE, Realisation


def gap_states(noise: Realisation, covariance: Array, innovations: Array, filled: Array) -> tuple[Array, Array]:
    """Run the Kalman filter that skips the `filled` outputs, beside the predictor that left `innovations`, (N, ny).

    Return by how much its state of `noise` exceeds the predictor's, (N + 1, states), and the last one's covariance.
    """
    (A, K, C, _), count = noise, len(filled)
    states, P = np.zeros((count + 1, len(A))), np.zeros_like(A)
    R = covariance if covariance.diagonal().all() else np.eye(len(C))
    driven, gaps, t = K @ R @ K.T, np.flatnonzero(filled.any(axis=1)), 0
    small = NEGLIGIBLE * np.sqrt(np.abs(driven).max(initial=0.0))
    while len(A) and t < count:
        # Once the two filters agree again, they do so until the next gap.
        if np.abs(states[t]).max() <= small and np.abs(P).max() <= small**2 / NEGLIGIBLE:
            if t > gaps.max(initial=-1):
                break
            t = gaps[np.searchsorted(gaps, t)]
        seen = ~filled[t]
        cross = (A @ P @ C.T + K @ R)[:, seen]
        gain = np.linalg.solve((C @ P @ C.T + R)[seen][:, seen], cross.T).T
        states[t + 1] = A @ states[t] - K @ innovations[t] + gain @ (innovations[t] - C @ states[t])[seen]
        P, t = A @ P @ A.T + driven - gain @ cross.T, t + 1
        P = (P + P.T) / 2
    return states, P * covariance.diagonal().all()
