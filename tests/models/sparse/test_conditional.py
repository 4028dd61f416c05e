"""The inducing-point conditional, against dense Gaussian conditioning."""

import numpy as np
import torch

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.sparse.conditional import (
    InducingConditional,
    conditional_variance,
    diagonal_conditional_variance,
)

JITTER, PATHS = 0.1, 40_000


def test_moments_and_paths_are_those_of_the_dense_formulas():
    rng = np.random.default_rng(0)
    points = torch.tensor(rng.standard_normal((7, 2)))
    mean, std = torch.tensor(rng.uniform(0.2, 0.9, (2, 4, 1)))
    full = FAMILIES["rbf"](points, points)
    gram, cross = full[:4, :4], full[4:, :4]
    jittered = gram + JITTER * torch.eye(4, dtype=gram.dtype)
    root, gain = torch.linalg.cholesky(jittered), cross @ jittered.inverse()
    expected_mean = gain @ root @ mean
    covariance = full[4:, 4:] - gain @ (jittered - (root * std.T**2) @ root.T) @ gain.T

    conditional = InducingConditional.of(gram, JITTER)
    features, variance = conditional.features(cross), covariance.diag()[:, None]
    torch.testing.assert_close(cross @ conditional.coefficients(mean), expected_mean)
    torch.testing.assert_close(conditional_variance(features, [features * std.T]), variance)
    torch.testing.assert_close(diagonal_conditional_variance(features**2, std**2), variance)

    prior = torch.linalg.cholesky(full) @ torch.tensor(rng.standard_normal((7, PATHS)))
    v = mean + std * torch.tensor(rng.standard_normal((4, PATHS)))
    paths = prior[4:] + cross @ conditional.coefficients(v - conditional.whitened(prior[:4], rng))
    error = {"atol": 4 * (2 / PATHS) ** 0.5, "rtol": 0}
    torch.testing.assert_close(paths.mean(1, keepdim=True), expected_mean, **error)
    torch.testing.assert_close(paths.cov(), covariance, **error)
