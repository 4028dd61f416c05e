import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from sklearn.impute import KNNImputer
from sklearn.utils.estimator_checks import check_estimator

import surrogate_uq as suq
from experiments.deep.common import imputation_scores, neighbour_errors, reconstruction_error
from problems.manifolds import curved_sheet, hide_half, motion_capture, oil_flow
from surrogate_uq.report.describe import describe
from surrogate_uq.report.render import to_html, to_json
from surrogate_uq.testing.contract import global_state, rmse
from surrogate_uq.testing.devices import NoDefaultDevice

ROWS = curved_sheet(260, noise=0.02)
TRAIN, NEW = ROWS[:200], ROWS[200:]
HIDDEN = hide_half(NEW)


@pytest.fixture(scope="module")
def model():
    return suq.GPLVM(8, n_inducing=36).fit(TRAIN)


def quick(**options):
    return suq.GPLVM(**{"n_components": 2, "n_inducing": 8, "max_iter": 12} | options)


def test_passes_scikit_learn_checks():
    results = check_estimator(quick(n_inducing=4, max_iter=6), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_a_sheet_in_fifty_dimensions_keeps_two_of_eight(model):
    assert model.n_relevant_ == 2
    assert model.relevance_[1] > 100 * model.relevance_[2]
    assert np.median(model.hyperparameters_["noise_std"].value) == pytest.approx(0.02, rel=0.25)


def test_training_rows_project_to_their_embedding(model):
    mean, std = model.transform(TRAIN[:30], return_std=True)
    assert np.abs((mean - model.embedding_[:30]) / std).max() < 0.5
    np.testing.assert_allclose(std, model.embedding_std_[:30], rtol=0.1)


@pytest.mark.parametrize("rows", [NEW, HIDDEN], ids=["complete", "half hidden"])
def test_encoder_agrees_with_optimisation(model, rows):
    (exact, std), (rough, rough_std) = model.transform(rows, True), model.encode(rows, True)
    assert rmse(model.inverse_transform(exact), NEW) < 0.035
    assert reconstruction_error(model, rough, NEW) < 1.2 * reconstruction_error(model, exact, NEW)
    np.testing.assert_allclose(rough_std, std, rtol=0.2)


def test_rows_with_their_own_gaps_are_one_call_and_change_nothing(model):
    before = pickle.dumps((model.embedding_, model.inverse_transform(model.embedding_[:3])))
    rows = HIDDEN[:6].copy()
    rows[0], rows[1] = NEW[0], np.nan
    for method in (model.transform, model.encode, lambda Y: model.impute(Y).std):
        singly = np.vstack([method(row[None]) for row in rows])
        np.testing.assert_allclose(method(rows), singly, atol=1e-5)
    assert model.transform(rows, return_std=True)[1][1] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(model.impute(rows).std[1], TRAIN.std(0), rtol=0.1)
    assert pickle.dumps((model.embedding_, model.inverse_transform(model.embedding_[:3]))) == before


def test_imputation_is_accurate_and_calibrated(model):
    posterior, missing = model.impute(HIDDEN), np.isnan(HIDDEN)
    np.testing.assert_allclose(posterior.mean[~missing], NEW[~missing], rtol=1e-12)
    assert posterior.std[~missing].max() < 1e-12
    assert rmse(posterior.mean, NEW) < rmse(KNNImputer().fit(TRAIN).transform(HIDDEN), NEW) / 2
    low, high = posterior.interval(0.95)
    assert 0.9 < ((low < NEW) & (high > NEW))[missing].mean() < 0.99
    samples = posterior.sample(40)
    assert ((low < samples) & (samples < high))[:, missing].mean() == pytest.approx(0.95, abs=0.01)


def test_rows_off_the_manifold_get_wider_intervals(model):
    shifted = NEW + 0.2 * np.random.default_rng(1).standard_normal(NEW.shape)
    hidden = hide_half(shifted)
    inside = np.abs(model.impute(hidden).cdf(shifted) - 0.5) < 0.475
    assert 0.85 < inside[np.isnan(hidden)].mean() < 0.99


def test_samples_are_new_and_lie_on_the_manifold(model):
    samples = model.sample(400)
    assert rmse(model.inverse_transform(model.encode(samples)), samples) < 0.035
    np.testing.assert_allclose(samples.std(0), TRAIN.std(0), rtol=0.25)
    spacing = np.median(KDTree(TRAIN).query(NEW)[0])
    assert np.median(KDTree(TRAIN).query(samples)[0]) > spacing / 2
    assert not np.allclose(model.sample(3, random_state=1), model.sample(3, random_state=2))


def test_trains_with_missing_entries():
    rows = curved_sheet(150, 12, frequency=1.0)
    holes = np.where(np.random.default_rng(0).random(rows.shape) < 0.25, np.nan, rows)
    holes[7] = np.nan
    fitted = suq.GPLVM(3, n_inducing=20, max_iter=200).fit(holes)
    filled, keep = fitted.impute(holes).mean, np.arange(150) != 7
    assert rmse(filled[keep], rows[keep]) < 0.025
    assert fitted.embedding_std_[7] == pytest.approx(1, abs=0.1)


def test_deep_model_projects_lifts_and_imputes():
    rows = curved_sheet(130, 10, frequency=1.0)
    deep = suq.GPLVM(2, 1, n_inducing=20, hidden_width=3, max_iter=150).fit(rows[:110])
    new = rows[110:]
    for latent in (deep.transform(new), deep.encode(new)):
        assert rmse(deep.inverse_transform(latent), new) < 0.08
    assert rmse(deep.impute(hide_half(new)).mean, new) < 0.08
    assert {"layer1.weight", "layer1.noise_std", "weight"} < set(deep.hyperparameters_)


def test_units_names_and_constant_columns_do_not_matter():
    rows = curved_sheet(40, 4)
    scale, offset = np.array([1e10, 1e2, 1, 1e-7]), np.array([3e10, 0, -5, 1e-6])
    frame = pd.DataFrame(rows * scale + offset, columns=list("abcd")).assign(k=2.5)
    plain, other = quick().fit(rows), quick().fit(frame)
    np.testing.assert_allclose(other.embedding_, plain.embedding_, atol=1e-6)
    np.testing.assert_allclose(other.encode(frame[list("kdcba")]), plain.encode(rows), atol=1e-6)
    lifted = other.inverse_transform(other.embedding_)
    expected = plain.inverse_transform(plain.embedding_)
    np.testing.assert_allclose((lifted[:, :4] - offset) / scale, expected, atol=1e-6)
    np.testing.assert_allclose(other.impute(frame.assign(k=np.nan)).mean[:, 4], 2.5)
    assert "k" in other.notices_[0]


@pytest.mark.parametrize("rows", [1, 6])
def test_constant_data_give_the_constant(rows):
    fitted = quick().fit(np.tile([1.0, -2.0], (rows, 1)))
    np.testing.assert_allclose(fitted.sample(2), [[1, -2]] * 2)
    np.testing.assert_allclose(fitted.impute([[np.nan, -2]]).mean, [[1, -2]])
    assert np.isfinite(fitted.embedding_).all()
    assert "GPLVM" in to_html(describe(fitted))


def test_archive_and_report(model, tmp_path):
    imputed = model.impute(HIDDEN[:4])
    suq.save([model, imputed], tmp_path / "model.h5")
    loaded, loaded_imputed = suq.load(tmp_path / "model.h5")
    np.testing.assert_allclose(loaded.transform(HIDDEN[:4]), model.transform(HIDDEN[:4]), atol=1e-6)
    np.testing.assert_allclose(loaded.sample(3), model.sample(3), atol=1e-7)
    np.testing.assert_allclose(loaded_imputed.mean, imputed.mean, atol=1e-7)
    page = describe(loaded)
    assert "use 2 of the 8 latent dimensions" in to_html(page)
    assert '"relevant": 2' in to_json(page.data)


def test_leaves_no_trace_and_names_every_device():
    before = global_state()
    with NoDefaultDevice():
        fitted = quick(n_components=4, random_state=None).fit(HIDDEN)
        posterior = fitted.impute(HIDDEN[:2])
        results = [*posterior.mean, *posterior.sample(1)[0], *fitted.sample(2)]
    assert np.isfinite(results).all()
    assert global_state() == before


def test_bad_input_is_named(model):
    with pytest.raises(ValueError, match=r"no values in the columns \['y1'\]"):
        quick().fit([[1, np.nan], [2, np.nan]])
    with pytest.raises(ValueError, match="n_components"):
        quick(n_components=0).fit(TRAIN)
    with pytest.raises(ValueError, match="Z must have 8 columns, not 2"):
        model.inverse_transform(np.zeros((1, 2)))
    with pytest.raises(ValueError, match="infinity"):
        model.transform(np.full((1, 50), np.inf))


def test_oil_flow_regimes_separate(data_dir):
    rows, labels = oil_flow("train", data_dir)
    fitted = suq.GPLVM(10, max_iter=200).fit(rows)
    assert neighbour_errors(fitted.embedding_ * fitted.relevance_, labels) <= 2


def test_motion_capture_imputation_beats_scikit_learn(data_dir):
    frames = motion_capture(["35_01"], data_dir).to_numpy()
    train, test = np.delete(frames, np.s_[::5], 0), frames[::5]
    hidden = hide_half(test)
    posterior = suq.GPLVM(9, max_iter=200).fit(train).impute(hidden)
    ours, *others = imputation_scores(posterior, train, hidden, test)
    assert all(float(ours[k]) < float(other[k]) for other in others for k in (1, 2))
    assert 85 <= float(ours[3].rstrip("%")) <= 99
