"""Systems and records that several test modules use."""

import control as ct
import numpy as np
from scipy.signal import lfilter

import sysidreg as sr


def stable_system(states, ny, nu, seed, continuous=False):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((states, states))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    B, C, D = (rng.standard_normal(shape) for shape in ((states, nu), (ny, states), (ny, nu)))
    return ct.ss(A - np.eye(states), B, C, D) if continuous else ct.ss(A, B, C, D, 0.1)


def closed_loop(a, b, noise, gain, N, seed=0):
    """The record of y = b / a u + noise under u = r - gain y, where the noise is as large as r."""
    r, e = np.random.default_rng(seed).standard_normal((2, N))
    loop, top = np.add(a, gain * np.array(b)), np.convolve(a, noise[0])
    y = lfilter(b, loop, r) + (
        lfilter(noise[0], loop, e) if noise[1] is a else lfilter(top, np.convolve(loop, noise[1]), e)
    )
    return sr.iddata(y, r - gain * y)
