"""All states of a discrete system over a record."""

import numpy as np
from scipy import linalg, signal

from ..checks import Array


def state_sequence(A: Array, forcing: Array, first: Array) -> Array:
    """Return the states (n, N) of x' = A x + forcing, one triangular Schur row at a time."""
    T, Z = linalg.rsf2csf(*linalg.schur(A))
    # A tiny floor keeps decaying responses clear of slow subnormal numbers.
    states = Z.conj().T @ np.column_stack([first, forcing[:, :-1] + 1e-60])
    for row in reversed(range(len(T))):
        states[row, 1:] += T[row, row + 1 :] @ states[row + 1 :, :-1]
        states[row] = signal.lfilter([1.0], [1.0, -T[row, row]], states[row])
    return np.ascontiguousarray((Z @ states).real)
