import numpy as np
import pytest
from scipy import stats

from surrogate_uq.numerics.sampling.subset import subset_simulation

REPEATS = 30


def assert_mean(estimates, expected):
    """Within 4 standard errors, which themselves must be small enough to tell."""
    assert stats.sem(estimates) < 0.1 * expected
    assert np.mean(estimates) == pytest.approx(expected, abs=4 * stats.sem(estimates))


@pytest.mark.parametrize(("dimensions", "distance"), [(1, 1.0), (2, 3.0), (30, 4.5)])
def test_a_half_space_gives_the_normal_tail(dimensions, distance):
    def margin(z):
        return z.sum(1) / np.sqrt(dimensions) - distance

    rng = np.random.default_rng(0)
    runs = [subset_simulation(margin, dimensions, rng) for _ in range(REPEATS)]
    assert all((margin(points) > 0).all() for points, _ in runs)
    assert_mean([probability for _, probability in runs], stats.norm.sf(distance))
    excess = stats.truncnorm(distance, np.inf).mean() - distance
    assert_mean([margin(points).mean() for points, _ in runs], excess)


def test_the_outside_of_a_ball_gives_the_chi_squared_tail():
    rng = np.random.default_rng(0)
    runs = [subset_simulation(lambda z: (z**2).sum(1) - 25, 5, rng) for _ in range(REPEATS)]
    assert_mean([probability for _, probability in runs], stats.chi2(5).sf(25))


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_a_region_out_of_reach_has_probability_zero(slope):
    rng = np.random.default_rng(0)
    points, probability = subset_simulation(lambda z: slope * z[:, 0] - 20, 2, rng)
    assert probability == 0
    assert points[:, 0].min() > 6 or not slope
