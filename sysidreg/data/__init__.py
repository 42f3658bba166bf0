"""Measured records: building, reading and preparing them, and signals to excite a plant with."""

from .excitation import idinput
from .readers.files import read_table
from .record import iddata, merge, misdata

__all__ = ["iddata", "idinput", "merge", "misdata", "read_table"]
