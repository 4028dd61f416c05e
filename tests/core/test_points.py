import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import surrogate_uq as suq
from surrogate_uq.core.points import Points

X = np.linspace(0, 1, 16)[:, None]
y = np.sin(3 * X[:, 0])


@pytest.fixture(scope="module")
def model():
    return suq.ExactGP("rbf", hyperparameters="map").fit(X, y)


def test_rows_are_taken_by_position_with_their_extras():
    frame = pd.DataFrame({"a": [5.0, 6.0, 7.0]}, index=[2, 1, 0])
    taken = Points.aligned(frame, order=[0, 1, 2]).take([2, 0])
    assert taken.inputs["a"].tolist() == [7, 5]
    assert {name: each.tolist() for name, each in taken.extras().items()} == {"order": [2, 0]}


def test_the_packed_columns_are_those_of_saved_posteriors():
    x, low = torch.zeros(4, 2), torch.ones(4, 3)
    packed = Points(x, low_fidelity=low).packed()
    assert packed[0].tolist() == [0, 0, 1, 1, 1]
    found = Points.unpacked(packed, 2, "low_fidelity")
    assert (found.inputs.tolist(), found.low_fidelity.tolist()) == (x.tolist(), low.tolist())
    assert Points(x).packed() is x
    assert not Points.unpacked(x, 2, "order").extras()


@pytest.mark.parametrize(
    "call",
    [
        lambda model, **extra: model.predict(X, **extra),
        lambda model, **extra: model.posterior(X, **extra),
        lambda model, **extra: model.sample_paths(2)(X, **extra),
        lambda model, **extra: suq.propagate(model, X, paths=2, **extra),
        lambda model, **extra: suq.cross_validate(model, X, y, **extra),
    ],
)
def test_an_unsupported_or_misspelt_keyword_is_refused(call, model):
    with pytest.raises(TypeError, match="ExactGP does not take low_fidelity="):
        call(model, low_fidelity=y)
    with pytest.raises(TypeError, match="unexpected keyword argument 'lowfidelity'"):
        call(model, lowfidelity=y)


@pytest.mark.parametrize("order", [1, np.zeros(20)])
def test_cross_validation_needs_an_order_for_each_row(order):
    with pytest.raises(ValueError, match=r"order has \d+ runs, and the inputs have 16"):
        suq.cross_validate(suq.DerivativeGP(), X, y, order=order)


def test_paths_open_under_both_of_their_archive_names(model, tmp_path):
    paths, file = model.sample_paths(2), tmp_path / "paths.h5"
    suq.save(paths, file)
    with h5py.File(file, "r+") as archive:
        (node,) = (each for each in archive.values() if each.attrs.get("kind") == b"paths")
        node.attrs["kind"] = np.bytes_("derivative_paths")
    np.testing.assert_array_equal(suq.load(file)(X), paths(X))
