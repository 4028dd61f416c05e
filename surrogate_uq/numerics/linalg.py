"""Cholesky factors and the solves that use them."""

import torch
from torch import Tensor

LinAlgError: type[RuntimeError] = torch.linalg.LinAlgError  # type: ignore[attr-defined]

_JITTERS = (0.0, *(10.0**power for power in range(-14, -2)))


def diagonal(matrix: Tensor) -> Tensor:
    """A view of the diagonal of each matrix in a batch."""
    return matrix.diagonal(dim1=-2, dim2=-1)


def identity_like(values: Tensor) -> Tensor:
    """The identity matrix of the size of the last axis of `values`."""
    return torch.eye(values.shape[-1], dtype=values.dtype, device=values.device)


def cholesky(matrix: Tensor) -> tuple[Tensor, float]:
    """Lower factors of a batch of matrices, and the largest jitter that any needed.

    Jitter is a fraction of each diagonal entry, and goes only to the matrices that fail.
    """
    factor, failed = torch.linalg.cholesky_ex(matrix)
    jitter = matrix.new_zeros(failed.shape)
    for level in _JITTERS:
        if level:
            jitter = torch.where(failed, level, jitter)
            shift = torch.diag_embed(jitter[..., None] * diagonal(matrix))
            factor, failed = torch.linalg.cholesky_ex(matrix + shift)
        failed = (failed > 0) | diagonal(factor).isnan().any(-1)  # CUDA reports success for NaN
        if not failed.any():
            return factor, level
    raise LinAlgError(
        f"a covariance matrix is not positive definite, even with {_JITTERS[-1]:g} relative jitter"
    )


def solve_lower(factor: Tensor, right: Tensor) -> Tensor:
    """L⁻¹ B."""
    return torch.linalg.solve_triangular(factor, right, upper=False)


def solve_upper(factor: Tensor, right: Tensor) -> Tensor:
    """L⁻ᵀ B."""
    return torch.linalg.solve_triangular(factor.mT, right, upper=True)


def inverse(factor: Tensor) -> Tensor:
    """(L Lᵀ)⁻¹, row-major."""
    if not factor.is_cuda:
        return torch.cholesky_inverse(factor).mT
    half = solve_lower(factor, identity_like(factor))  # torch's routine waits for the host
    return half.mT @ half


def log_determinant(factor: Tensor) -> Tensor:
    """log |L Lᵀ|."""
    return 2 * diagonal(factor).log().sum(-1)
