"""What the library must not assume of torch, checked without a GPU."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import distributions

import surrogate_uq as suq
from surrogate_uq.models.parametric.priors import _on_device
from surrogate_uq.numerics import linalg
from surrogate_uq.numerics.runtime.nested import leaves, with_leaves
from surrogate_uq.numerics.runtime.obstacles import obstacles
from surrogate_uq.numerics.tensors import row_blocks


def test_private_names_of_torch_stay_in_the_modules_that_fitting_on_a_cpu_never_imports():
    package = Path(suq.__file__).parent
    private = re.compile(r"^from torch[\w.]*\._", re.MULTILINE)
    found = {path.name for path in package.rglob("*.py") if private.search(path.read_text())}
    assert found <= {"obstacles.py", "tracing.py", "devices.py"}


def test_nested_values_keep_their_structure():
    class Pair(NamedTuple):
        a: object
        b: object

    nested = (1, Pair([2, 3], (4,)))
    doubled = with_leaves(nested, (2 * leaf for leaf in leaves(nested)))
    assert doubled == (2, ([4, 6], (8,)))
    assert doubled[1].b == (8,)


@pytest.mark.parametrize("family", ["Uniform", "Gamma", "Beta", "LogNormal", "Weibull"])
def test_a_prior_follows_the_data_to_their_device(family):
    prior = getattr(distributions, family)(0.1, 2.0, validate_args=False)
    value = torch.full((3,), 0.5, dtype=torch.float64)
    assert _on_device(prior, torch.device("meta")).log_prob(value.to("meta")).is_meta
    assert torch.equal(_on_device(prior, value.device).log_prob(value), prior.log_prob(value))


def test_a_factor_of_nan_fails_even_where_torch_reports_success(monkeypatch):
    monkeypatch.setattr(torch.linalg, "cholesky_ex", lambda a: (a, torch.tensor(0)))
    with pytest.raises(linalg.LinAlgError):
        linalg.cholesky(torch.full((2, 2), torch.nan))


def test_no_block_is_wider_than_a_triangular_solve_takes():
    assert max(rows.stop - rows.start for rows in row_blocks(torch.empty(10**6), 1)) <= 524_280


def test_the_gradient_of_a_product_is_not_captured():
    assert obstacles(lambda x: x.prod(), torch.ones(2, requires_grad=True)) == {"prod"}
    assert not obstacles(lambda x: x.prod(), torch.ones(2))
