"""Checks that the fields of a model from a file fit each other, so that an edited one fails at once."""

import numbers
from typing import Any

import numpy as np

# A whole number in a model counts lags, states or parts. None has more, and a larger one would stall a simulation.
LARGEST_COUNT = 1_000_000


class FieldCheck:
    """Raises a ValueError that names the field at fault.

    A shape is written as the names of its sizes, such as "ny nu n". A name stands for the same size throughout a
    model, a number for itself, and "*" for any size.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.sizes = model, dict[str, int]()

    def that(self, name: str, holds: Any) -> None:
        if not holds:
            raise ValueError(f"its field {name} does not fit the model")

    def arrays(self, *, finite: bool = True, **shapes: str) -> None:
        """Check fields that are arrays of real numbers. Uncertainties need not be `finite`."""
        for name, shape in shapes.items():
            self.array(name, getattr(self.model, name), shape, finite)

    def array(self, name: str, value: Any, shape: str, finite: bool = True) -> None:
        self.that(name, isinstance(value, np.ndarray) and value.dtype.kind in "fiu")
        self._match(name, value.shape, shape)
        self.that(name, not finite or np.isfinite(value).all())

    def entries(self, name: str, value: Any, length: str, kind: type = object) -> tuple[Any, ...]:
        """Check a tuple, and return it."""
        self.that(name, isinstance(value, tuple) and all(isinstance(entry, kind) for entry in value))
        self._match(name, (len(value),), length)
        return value

    def count(self, name: str, value: Any, most: int = LARGEST_COUNT, least: int = 0) -> None:
        self.that(name, type(value) is int and least <= value <= most)

    def places(self, name: str, value: Any, shape: str, stop: int) -> None:
        """Check an array of positions below `stop`."""
        self.array(name, value, shape)
        self.that(name, not value.size or (value.dtype.kind in "iu" and value.min() >= 0 and value.max() < stop))

    def plain(self, name: str, value: Any) -> None:
        """Check what holds for any field, also one that its class says nothing about."""
        if isinstance(value, tuple):
            for entry in value:
                self.plain(name, entry)
        elif isinstance(value, numbers.Integral):
            self.that(name, abs(int(value)) <= LARGEST_COUNT)
        elif isinstance(value, np.ndarray):
            self.that(name, value.dtype.kind in "biufc" and (value.size or max(value.shape) <= LARGEST_COUNT))

    def _match(self, name: str, actual: tuple[int, ...], shape: str) -> None:
        names = shape.split()
        expected = tuple(
            size if key == "*" else int(key) if key.isdigit() else self.sizes.setdefault(key, size)
            for key, size in zip(names, actual, strict=False)
        )
        if len(actual) != len(names) or actual != expected:
            wanted = ", ".join(str(self.sizes.get(key, key)) for key in names)
            raise ValueError(f"its field {name} has the shape {actual}, where the others call for ({wanted})")
