"""The time and memory of the default firreg on the records that cost it most, up to 10,000 samples and 5 inputs."""

import time
import tracemalloc

import numpy as np
from scipy import signal
from shared_poles import common_poles, record
from timing import timed

import sysidreg as sr


def mode(radius, angle, u):
    y = signal.lfilter([0, 1], [1, -2 * radius * np.cos(angle), radius**2], u)
    return y / y.std()


def lag(time_constant, u):
    pole = np.exp(-1 / time_constant)
    return signal.lfilter([0, 1 - pole], [1, -pole], u)


def held(rng, samples, hold, inputs=1):
    return rng.uniform(-1, 1, (samples // hold + 1, inputs)).repeat(hold, axis=0)[:samples]


def sweep(rng):
    u = np.sin(np.arange(2000) ** 2 / 4000)
    return sr.iddata(mode(0.998, 0.2, u) + mode(0.995, 0.6, u) + rng.normal(0, 0.01, 2000), u)


def hum(rng):
    u = held(rng, 3000, 37)[:, 0]
    return sr.iddata(2 * lag(30, u) + rng.normal(0, 0.01, 3000) + 0.3 * np.sin(np.pi * np.arange(3000) / 10), u)


def three_by_three(rng):
    return record(common_poles(rng), 520, rng)


def slow_inputs(rng):
    """Five slow and curved channels, under a wandering sensor."""
    u = held(rng, 14_000, 150, 5)
    y = sum(lag(rng.uniform(200, 800), lag(rng.uniform(10, 60), z + 0.3 * z**2)) for z in u.T)[4000:]
    return sr.iddata(y + rng.normal(0, 0.002, 10_000) + rng.normal(0, 0.001, 10_000).cumsum(), u[4000:])


def ringing_inputs(rng):
    """Five inputs with three sharp modes each, behind a saturation."""
    u = rng.standard_normal((12_000, 5))
    y = sum(mode(rng.uniform(0.97, 0.998), rng.uniform(0.05, 2), z) for z in u.T for _ in range(3))[2000:]
    return sr.iddata(10 * np.tanh(y / 10) + rng.normal(0, 0.01, 10_000), u[2000:])


def five_by_three(rng):
    u = rng.standard_normal((10_500, 5))
    states = np.array([mode(rng.uniform(0.8, 0.99), rng.uniform(0.05, 2), u @ rng.normal(size=5)) for _ in range(6)])
    return sr.iddata((rng.normal(size=(3, 6)) @ states).T[500:] + rng.normal(0, 0.1, (10_000, 3)), u[500:])


if __name__ == "__main__":
    print(f"{'record':16} {'samples':>7} {'inputs':>6} {'taps':>5} {'fit':>5} {'CPU s an output':>15} {'MB':>5}")
    for make in (sweep, hum, three_by_three, slow_inputs, ringing_inputs, five_by_three):
        data, started = make(np.random.default_rng(0)), time.process_time()
        model = timed(sr.firreg, data)[1]
        seconds = (time.process_time() - started) / data.ny
        tracemalloc.start()
        timed(sr.firreg, data)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        sizes = f"{len(data):7} {data.nu:6} {model.n:5} {model.report.fit.mean():5.1f}"
        print(f"{make.__name__:16} {sizes} {seconds:15.2f} {megabytes:5.0f}", flush=True)
