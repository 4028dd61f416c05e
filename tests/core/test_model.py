"""What every estimator shares."""

import numpy as np
import pandas as pd
import torch

import surrogate_uq as suq

X = np.linspace(0, 1, 20)[:, None]


def test_a_fit_that_needs_gradients_works_in_inference_mode():
    with torch.inference_mode():
        model = suq.ExactGP("rbf", "varying", "map").fit(X, np.sin(3 * X[:, 0]))
        assert not torch.is_grad_enabled()
    np.testing.assert_allclose(model.predict(X), np.sin(3 * X[:, 0]), atol=0.01)


def test_an_archive_keeps_the_choice_of_output(tmp_path):
    Y = np.sin(X * [1, 2, 3])
    model = suq.GPLVM(1, n_inducing=5, max_iter=5).set_output(transform="pandas").fit(Y)
    suq.save(model, tmp_path / "model.h5")
    assert isinstance(suq.load(tmp_path / "model.h5").transform(Y[:2]), pd.DataFrame)
