import numpy as np
import torch
from scipy import stats

from surrogate_uq.fields.shared_kernel import SharedEvidence
from surrogate_uq.kernels.ard import ArdModel
from surrogate_uq.models.exact.solver import DenseSolver
from tests.models.exact.test_algebra import random

X, Y, NOISE = random(9, 2), random(9, 3, seed=1), 0.05 + random(2, 9, seed=2).square()
MODEL = ArdModel.named("matern32", X)
KERNEL = MODEL.covariance(random(2, 2, seed=3))
MATRIX = KERNEL(X, X) + torch.diag_embed(NOISE)


def test_the_solver_agrees_with_general_linear_algebra():
    solver, new = DenseSolver.of(KERNEL, X, NOISE), random(4, 2, seed=4)
    torch.testing.assert_close(solver.solve(Y), MATRIX.inverse() @ Y)
    torch.testing.assert_close(solver.log_determinant(), MATRIX.logdet())
    cross = KERNEL(new, X)
    conditional = KERNEL(new, new) - cross @ MATRIX.inverse() @ cross.mT
    found = solver.conditional_variance(KERNEL.diagonal(new), cross)
    torch.testing.assert_close(found, conditional.diagonal(0, 1, 2))


def test_the_matrix_gradient_matches_autograd_for_one_column_and_several():
    solver = DenseSolver.of(KERNEL, X, NOISE)
    for y in (Y[:, :1], Y):
        matrix, weights = MATRIX.clone().requires_grad_(), random(2, y.shape[1], seed=5)
        total = matrix.logdet().sum() + (weights * (y * (matrix.inverse() @ y)).sum(1)).sum()
        found = solver.matrix_gradient(solver.solve(y), weights)
        torch.testing.assert_close(found, torch.autograd.grad(total, matrix)[0])


def test_an_attempt_marks_only_the_matrix_that_fails():
    solver, failed = DenseSolver.attempt(torch.stack([MATRIX[0], -MATRIX[1]]))
    assert failed.tolist() == [False, True]
    torch.testing.assert_close(solver.solve(Y)[0], MATRIX[0].inverse() @ Y)


def test_columns_of_equal_size_share_a_kernel_as_independent_gaussians():
    y, vectors = Y / Y.norm(dim=0), random(3, 3, seed=6)
    evidence = SharedEvidence(MODEL, X, y, X.new_ones(9, 1))
    mean, std = evidence.prior
    found = evidence.value(vectors) - 0.5 * ((vectors - mean) / std).square().sum(1)
    matrices = MODEL.covariance(vectors[:, :2])(X, X) + vectors[:, 2:, None].exp() * torch.eye(9)
    expected = [
        -sum(stats.multivariate_normal(cov=a * (c @ a.inverse() @ c) / 9).logpdf(c) for c in y.T)
        for a in matrices
    ]
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-8)
