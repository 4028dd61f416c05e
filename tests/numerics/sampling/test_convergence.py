import numpy as np
import pytest
import torch

from surrogate_uq.numerics.sampling.convergence import Attempt, ConvergenceError, first_converged

MIXED = torch.tensor(np.random.default_rng(0).standard_normal((4, 500, 2)))
APART = MIXED + torch.tensor(np.outer(range(4), [0.0, 1.0]))[:, None]


def test_the_first_attempt_that_passes_is_returned_under_its_own_name():
    attempts = iter(
        [
            Attempt("apart", APART),
            Attempt("short", MIXED[:, :50]),
            Attempt("divergent", MIXED, divergences=3),
            Attempt("good", MIXED, divergences=2, efficiency=0.5, unbounded=("b",)),
            Attempt("not needed", MIXED),
        ]
    )
    values, found = first_converged(attempts, torch.exp, ["a", "b"], "")
    torch.testing.assert_close(values, MIXED.exp())
    assert (found.method, found.chains, found.draws) == ("good", 4, 2000)
    assert (found.divergences, found.efficiency, found.unbounded) == (2, 0.5, ("b",))
    assert next(attempts).method == "not needed"


def test_the_error_names_the_sampler_the_worst_unknown_and_the_remedy():
    with pytest.raises(ConvergenceError, match=r"'nuts' sampler .* b mixes worst\. Add data"):
        first_converged([Attempt("nuts", APART)], torch.exp, ["a", "b"], "Add data")
