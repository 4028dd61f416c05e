import numpy as np
import pandas as pd
import pytest

from experiments.eos import paper
from problems.energy_curves import acwf, paper_curve
from surrogate_uq import eos
from surrogate_uq.eos.units import GPA

TABLE_1 = {  # V0, E0, B, RMSE and MAE of Pd, as printed by Zhan and Kitchin
    "sj": "15.304 -5.215 169 1.0e-04 8.5e-05",
    "anton_schmidt": "15.303 -5.214 168 7.4e-05 6.6e-05",
    "poly3": "15.331 -5.216 180 1.9e-03 1.7e-03",
    "murnaghan": "15.302 -5.214 165 4.6e-04 4.0e-04",
    "birch": "15.303 -5.214 168 6.8e-05 6.1e-05",
    "poirier_tarantola": "15.307 -5.215 171 3.9e-04 3.3e-04",
    "vinet": "15.303 -5.215 168 4.1e-05 3.3e-05",
}


@pytest.fixture(scope="module")
def palladium(data_dir):
    return paper_curve(data_dir / "eos_zhan_kitchin/pd_fcc.csv")


@pytest.mark.parametrize("form", TABLE_1)
def test_the_papers_tables(form, palladium, data_dir):
    fit = eos.fit(*palladium, form)
    printed = (
        f"{fit.V0.value:.3f} {fit.E0.value:.3f} {fit.B.value:.0f} {fit.rmse:.1e} {fit.mae:.1e}"
    )
    assert printed == TABLE_1[form]
    refit = pd.read_csv(data_dir / "eos_zhan_kitchin/pd_refit.csv", index_col="eos").loc[form]
    textbook, theirs = (refit.filter(like=kind).to_numpy() for kind in ("textbook", "recipe"))
    np.testing.assert_allclose([fit.V0.std, fit.E0.std, fit.B.std], textbook, rtol=1e-4)
    np.testing.assert_allclose(paper.table_2(fit), theirs, rtol=1e-3)


def test_the_authors_gp(palladium):
    B = paper.palladium_gp(*palladium)["B (GPa)"]
    assert (B.value, B.std) == pytest.approx((167.0, 1.8), abs=0.07)


@pytest.mark.parametrize("method", ["hmc", "svi"])
def test_bayesian_intervals_agree_with_the_delta_method(method, palladium):
    delta, sampled = (eos.fit(*palladium, "vinet", each) for each in ("delta", method))
    for name, estimate in delta.properties.items():
        found = sampled.properties[name].interval()
        np.testing.assert_allclose(found, estimate.interval(), rtol=0, atol=0.25 * estimate.std)


def test_all_acwf_curves_in_one_call(data_dir):
    volumes, energies, published = acwf(data_dir)
    fits = eos.fit(volumes, energies, "birch")
    assert len(fits) == 1152
    np.testing.assert_allclose(fits.V0.value, published.V0_A3, rtol=1e-7)
    np.testing.assert_allclose(fits.B.value / GPA, published.B0_eV_A3, rtol=1e-5)
    assert (fits.errors > 0).all()


def test_vectors_of_pymatgen_phonopy_and_ase(data_dir):
    curves = pd.read_csv(data_dir / "eos_test_vectors/curves.csv", index_col="dataset")
    for row in pd.read_csv(data_dir / "eos_test_vectors/expected.csv").itertuples():
        points = curves.loc[row.dataset]
        fit = eos.fit(points.volume_A3, points.energy_eV, row.eos.replace("any", "vinet"))
        found = np.array([fit.V0.value, fit.E0.value, fit.B.value / GPA, fit.Bprime.value])
        expected = np.array([row.V0_A3, row.E0_eV, row.B0_eV_A3, row.Bprime])
        allowed = [4e-4, 1e-6, 2e-4, 0] if row.eos == "any" else 1e-6 * np.abs(expected)
        assert not (np.abs(found - expected) > allowed).any(), row
