"""Classical parametric models: polynomial, state-space, gray-box and process models."""

from .greyest import greyest
from .polynomial.estimators import ar, armax, arx, bj, oe
from .polynomial.idpoly import idpoly
from .process.procest import procest
from .process.tfest import tfest
from .state_space.n4sid import n4sid
from .state_space.ssest import ssest
from .state_space.ssregest import ssregest

__all__ = ["ar", "armax", "arx", "bj", "greyest", "idpoly", "n4sid", "oe", "procest", "ssest", "ssregest", "tfest"]
