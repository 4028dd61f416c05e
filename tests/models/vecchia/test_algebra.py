"""The search, the local kriging and its gradient, each against a plain route."""

import numpy as np
import pytest
import torch

from surrogate_uq.kernels.families import FAMILIES
from surrogate_uq.models.vecchia.likelihood import Conditionals
from surrogate_uq.models.vecchia.local import Sites
from surrogate_uq.models.vecchia.neighbours import NeighbourSearch
from surrogate_uq.models.vecchia.process import NeighbourProcess


def test_ties_on_a_grid_are_broken_alike_together_and_singly():
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 30, dtype=torch.float64)] * 2)
    search, points = NeighbourSearch(grid), grid[::7]
    together = search.nearest(points, 7)
    assert torch.equal(together, torch.cat([search.nearest(point[None], 7) for point in points]))
    distances = (points[:, None] - grid).norm(dim=2)
    np.testing.assert_allclose(distances.gather(1, together), distances.sort().values[:, :7])


def repeated_runs():
    rng = np.random.default_rng(0)
    x = torch.tensor(np.repeat(rng.standard_normal((14, 3)), rng.integers(1, 4, 14), 0))
    return x, x[:, 0].sin() + 0.1 * torch.tensor(rng.standard_normal(len(x)))


@pytest.mark.parametrize("family", FAMILIES.values())
def test_the_gradient_matches_finite_differences(family):
    vector = torch.tensor([0.1, 0.7, -0.3, -3.0], dtype=torch.float64)
    near = Conditionals.of(Sites.of(*repeated_runs()), torch.arange(9), vector, 6)
    steps = 1e-5 * torch.eye(4, dtype=torch.float64)
    up, down = ([near.evaluate(family, vector + s * step)[0] for step in steps] for s in (1, -1))
    slopes = (np.array(up) - np.array(down)) / 2e-5
    np.testing.assert_allclose(near.evaluate(family, vector)[1], slopes, rtol=1e-4)


def test_with_every_neighbour_it_is_the_exact_gp():
    (x, y), new = repeated_runs(), torch.tensor(np.random.default_rng(1).normal(0, 0.6, (6, 3)))
    lengthscales, noise, signal, none = map(x.new_tensor, ([1.0, 2.0, 3.0], 0.02, 0.5, 0.0))
    process = NeighbourProcess(
        Sites.of(x, y), 14, "matern52", lengthscales, noise, signal, none, x.new_ones(1)
    )

    def kernel(a, b):
        return 1 + FAMILIES["matern52"](a / lengthscales, b / lengthscales)

    weights = torch.linalg.solve(kernel(x, x) + noise * torch.eye(len(x)), kernel(x, new))
    covariance = signal * (kernel(new, new) - kernel(new, x) @ weights)
    found = process.marginals(new, False)
    np.testing.assert_allclose(found.mean[:, 0], y @ weights, atol=1e-7)
    np.testing.assert_allclose(found.variance[:, 0], covariance.diagonal(), rtol=1e-6)
    values = process.draw(4000, np.random.default_rng(2)).values(new)[..., 0]
    np.testing.assert_allclose(values.T.cov(), covariance, atol=0.15 * covariance.max())
