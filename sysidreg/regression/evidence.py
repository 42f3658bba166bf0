"""The evidence of a linear regression whose coefficients have independent Gaussian priors.

With the coefficients std * v and v of the noise's variance, everything follows from the Cholesky factor of
H = I + S G S, where S = diag(std) and G is the Gram matrix of the columns. No kernel is ever inverted. An unpenalised
column has a zero in place of its one in I, which makes the evidence the restricted likelihood.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ..checks import Array
from .statistics import ROUNDING


class Evidence:
    """The most probable coefficients, and the probability of the data under the prior.

    Parameters
    ----------
    gram, correlation, energy
        The products of the columns with each other, of the columns with the output, and of the output with itself.
    std, penalised : ndarray
        Each coefficient's prior deviation, and 1 or 0 for whether it has a prior at all.
    rows : float
    log_det : float
        The log determinant of the noise covariance that the rows were whitened by.

    Attributes
    ----------
    misfit : float
        The squared error plus the penalty.
    loss : float
        -2 log evidence with the noise variance profiled out, less a constant that depends on the rows alone.
    """

    def __init__(
        self, gram: Array, correlation: Array, energy: float, std: Array, penalised: Array, rows: float, log_det: float
    ) -> None:
        self.std, self.penalised, self.rows = std, penalised, rows
        H = gram * std
        H *= std[:, None]
        H.flat[:: len(std) + 1] += penalised
        self.cholesky, failed = lapack.dpotrf(H.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("H is not positive definite.")
        projected = std * correlation
        self.v, _ = lapack.dpotrs(self.cholesky, projected, lower=True)
        self.misfit = float(energy - projected @ self.v)
        self.count = rows - len(std) + penalised.sum()
        if not (self.misfit > 0 and self.count > 0):
            raise np.linalg.LinAlgError("No residual is left.")
        log_det += 2 * np.log(self.cholesky.diagonal()).sum()
        self.loss = float(self.count * math.log(self.misfit / self.count) + log_det)

    @cached_property
    def whitener(self) -> Array:
        """The inverse W of the Cholesky factor, so that H^-1 = W'W."""
        return lapack.dtrtri(self.cholesky, lower=True)[0]

    @cached_property
    def inverse_diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self.whitener, self.whitener)

    @property
    def unit_covariance(self) -> Array:
        """The posterior covariance of the coefficients std * v, for a noise variance of one."""
        scaled = self.whitener * self.std
        return scaled.T @ scaled

    @property
    def effective_parameters(self) -> float:
        """The trace of the smoothing matrix."""
        return float(len(self.std) - self.penalised @ self.inverse_diagonal)

    @property
    def squared_error(self) -> float:
        return max(self.misfit - float(self.penalised @ self.v**2), 1e-3 * ROUNDING * self.misfit)

    @property
    def noise_variance(self) -> float:
        return self.squared_error / max(self.rows - self.effective_parameters, 1e-3)

    def newton_terms(
        self, d_log_std: Array, with_themselves: Array, with_columns: Array, with_residual: Array
    ) -> tuple[Array, Array]:
        """Return the gradient of the loss in some hyperparameters, and a Gauss-Newton curvature.

        Each hyperparameter scales the deviations by its row of `d_log_std`, and may move the columns. The other
        arguments are the products of the change in the fitted output that such a move makes at fixed coefficients.
        What the move does to the log determinant is left for the caller to add to the gradient.
        """
        precision, scaled = self.count / self.misfit, d_log_std * self.v
        along_scaled = scaled @ self.v
        gradient = 2 * d_log_std @ (self.penalised * (1 - self.inverse_diagonal))
        gradient -= 2 * precision * (with_residual + along_scaled)
        # A move of the columns acts like a least-squares parameter. A change of scale acts like a variance, whose
        # average information has twice that weight.
        absorbed = (math.sqrt(2) * with_columns * self.std - 2 * scaled) @ self.whitener.T
        along = math.sqrt(2) * with_residual + 2 * along_scaled
        curvature = 4 * scaled @ scaled.T + 2 * with_themselves - absorbed @ absorbed.T
        return gradient, precision * (curvature - along[:, None] * (along / self.misfit))
