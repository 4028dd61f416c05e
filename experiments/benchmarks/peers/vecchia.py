"""GPBoost's Vecchia model."""

from typing import Any

import numpy as np

from experiments.benchmarks.peers.regression import Prediction, Predictor, standardised


def gpboost(X: Any, y: Any, X_test: Any) -> dict[str, Any]:
    """Matérn 5/2 with a range for each input: 20 neighbours on 5000 rows, then 100 on all."""
    import gpboost as gpb

    def model_of(x: Any) -> Any:
        return gpb.GPModel(
            gp_coords=x,
            cov_function="matern_ard",
            cov_fct_shape=2.5,
            gp_approx="vecchia",
            num_neighbors=20,
        )

    def train(x: Any, t: Any) -> Predictor:
        tuned = model_of(x[:5000])
        tuned.fit(y=t[:5000])
        parameters, model = np.ravel(tuned.get_cov_pars()), model_of(x)
        model.set_prediction_data(num_neighbors_pred=100)

        def predict(new: Any) -> Prediction:
            found = model.predict(y=t, gp_coords_pred=new, cov_pars=parameters, predict_var=True)
            return found["mu"], found["var"]

        return predict

    return standardised(train, X, y, X_test, unit_cube=True)
