"""A time limit for a computation, which its iterative searches keep by looking at the clock."""

import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class _TimeIsUp(BaseException):
    """Like KeyboardInterrupt, it passes through ``except Exception``."""


def check_deadline() -> None:
    """End the enclosing call of `within` if its time is up. A search calls this once in each step."""
    if time.monotonic() >= _deadline.get():
        raise _TimeIsUp


def within(seconds: float, function: Callable[[], Result]) -> Result | None:
    """Return ``function()``, or None if it calls `check_deadline` after `seconds` have passed.

    The limit holds for this thread alone, and does not extend that of an enclosing call.

    Examples
    --------
    >>> def endless():
    ...     while True:
    ...         check_deadline()
    >>> within(60, lambda: 6 * 7), within(0.01, endless)
    (42, None)
    """
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        check_deadline()
        return function()
    except _TimeIsUp:
        return None
    finally:
        _deadline.reset(token)
