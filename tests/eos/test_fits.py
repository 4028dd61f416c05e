import numpy as np
import pytest
import torch

import surrogate_uq as suq
from problems.energy_curves import known_curve, shipped
from surrogate_uq import eos
from surrogate_uq.eos.units import ENERGY_UNITS, GPA, VOLUME_UNITS
from surrogate_uq.testing.devices import NoDefaultDevice

V, E, P = shipped("Pd")
TRUTH = (17.0, -3.0, 0.9, 4.7)


def values(fit):
    return np.array([(e.value, e.std) for e in fit.properties.values()]).T


def exact(form, volumes):
    arguments = torch.tensor(volumes), *torch.tensor(TRUTH, dtype=torch.float64)
    return eos.FORMS[form].energy(*arguments).numpy(), GPA * eos.FORMS[form].pressure(
        *arguments
    ).numpy()


@pytest.mark.parametrize("form", eos.FORMS)
def test_a_forms_parameters_are_its_derivatives(form):
    V0, E0, B, Bprime = parameters = torch.tensor(TRUTH, dtype=torch.float64)
    volumes = torch.tensor([17.0, 13.0, 22.0], dtype=torch.float64, requires_grad=True)
    terms = [eos.FORMS[form].energy(volumes, *parameters)]
    for _ in range(3):
        terms += torch.autograd.grad(terms[-1].sum(), volumes, create_graph=True)
    value, first, second, third = torch.stack(terms).detach()[:, 0]
    np.testing.assert_allclose(
        [value, first, V0 * second, -1 - V0 * third / second], [E0, 0, B, Bprime], atol=1e-12
    )
    torch.testing.assert_close(eos.FORMS[form].pressure(volumes, *parameters), -terms[1])


@pytest.mark.parametrize("form", eos.FORMS)
def test_exact_curves_are_recovered(form):
    volumes = np.linspace(14, 21, 11)
    energies, pressures = exact(form, volumes)
    expected = np.array(TRUTH) * [1, 1, GPA, 1]
    for given in (None, pressures):
        fit = eos.fit(volumes, energies, form, pressures=given)
        np.testing.assert_allclose(values(fit)[0], expected, rtol=1e-9)
        assert not fit.rejected
    found, errors = values(eos.fit(volumes, energies, "gp"))
    assert (np.abs(found - expected) < np.minimum(3 * errors, 0.01 * np.abs(expected))).all()


@pytest.mark.parametrize("form", ["vinet", "gp"])
def test_order_offset_cell_and_units_do_not_matter(form):
    volumes, energies = known_curve(3).volumes, known_curve(3).energies
    expected = values(eos.fit(volumes, energies, form))
    order = np.random.default_rng(0).permutation(len(volumes))
    shifted = values(eos.fit(volumes[order], energies[order] - 5e5, form))
    shifted[0, 1] += 5e5
    per_cell = 4 * volumes / VOLUME_UNITS["bohr3"], 4 * energies / ENERGY_UNITS["Ry"]
    converted = values(eos.fit(*per_cell, form, atoms=4, volume_unit="bohr3", energy_unit="Ry"))
    for found in (shifted, converted):
        assert np.abs((found - expected) / expected[1]).max() < 1e-3


@pytest.mark.parametrize("form", ["birch", "gp"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (slice(0, 7), r"undetermined.*larger volumes; add 14\.\d+, 15\.3"),
        (slice(14, 24), r"undetermined.*smaller volumes; add .*15\.3"),
        (slice(8, 12), "errors are undetermined.*add volumes near"),
        (slice(8, 11), "undetermined by 3"),
    ],
)
def test_what_is_undetermined_is_said(form, rows, message):
    with pytest.raises(eos.UndeterminedError, match=message):
        eos.fit(V[rows], E[rows], form)


def test_four_points_suffice_with_a_noise_or_pressures():
    rows = [4, 8, 12, 16]
    volumes, (energies, pressures) = V[rows] + 1.5, exact("vinet", V[rows] + 1.5)
    narrow, wide = (eos.fit(volumes, energies, noise=noise).B for noise in (1e-4, 1e-3))
    assert wide.std == pytest.approx(10 * narrow.std)
    assert eos.fit(volumes, energies, pressures=pressures).B.value == pytest.approx(0.9 * GPA)


def test_five_smooth_points_give_the_gp_a_sharp_answer():
    fit, reference = eos.fit(V[7:12], E[7:12], "gp"), eos.fit(V, E, "gp")
    assert abs(fit.B.value - reference.B.value) < 2 * fit.B.std < 0.02 * reference.B.value


@pytest.mark.parametrize(
    ("form", "method"), [("vinet", "delta"), ("vinet", "hmc"), ("gp", "delta")]
)
def test_pressures_sharpen_the_answer(form, method):
    rng, volumes = np.random.default_rng(1), np.linspace(15, 19.5, 12)
    energies, pressures = map(rng.normal, exact("vinet", volumes), (1e-3, 0.01))
    pressures[3] = np.nan
    with NoDefaultDevice():
        fit = eos.fit(volumes, energies, form, method, pressures=pressures)
    assert abs(fit.B.value - 0.9 * GPA) < 4 * fit.B.std < eos.fit(volumes, energies).B.std
    assert fit.noise.value == pytest.approx(1e-3, rel=0.5)


def test_offset_pressures_are_noticed():
    with pytest.warns(UserWarning, match=r"pressures are \+0.28 GPa"):
        eos.fit(V, E, pressures=P)


def test_a_rejected_form_says_so():
    with pytest.warns(UserWarning, match="reject the form poly3"):
        eos.fit(V, E, "poly3")
    assert not eos.fit(V + 1, exact("birch", V + 1)[0], "birch").notices


def test_right_forms_are_rejected_as_seldom_as_stated():
    rng, volumes = np.random.default_rng(2), np.linspace(14, 21, 10)
    curves = rng.normal(exact("birch", volumes)[0], 1e-4, (150, 10))
    for noise in (None, 1e-4):
        p = np.array(
            [eos.fit(volumes, curve, "birch", noise=noise).lack_of_fit for curve in curves]
        )
        assert np.mean(p < 0.2) == pytest.approx(0.2, abs=0.1)
        assert eos.fit(volumes, curves[0], "poly3", noise=noise).rejected


def test_the_gp_covers_where_a_wrong_form_does_not():
    curves = [known_curve(seed) for seed in range(2000, 2020)]
    truth = np.array([curve.truth["B"] for curve in curves])
    covered = {}
    for form in ("gp", "poly3"):
        low, high = eos.fit(
            [c.volumes for c in curves], [c.energies for c in curves], form
        ).B.interval()
        covered[form] = np.mean((low < truth) & (truth < high))
    assert covered["gp"] > 0.8 > 0.5 > covered["poly3"]


def test_many_curves_equal_each_alone():
    volumes, energies = [V, V[:6], V[3:], V[:3], V[5:15]], [E, E[:6], E[3:], E[:3], E[5:15] + 7]
    with pytest.warns(UserWarning, match="2 of 5 curves have no answer"):
        fits = eos.fit(volumes, energies, atoms=[1, 1, 2, 1, 1])
    assert sorted(fits.problems) == [1, 3]
    assert np.isnan(fits.B.value[[1, 3]]).all()
    for k, atoms in ((0, 1), (2, 2), (4, 1)):
        alone = eos.fit(volumes[k], energies[k], atoms=atoms)
        np.testing.assert_allclose([fits.values[k], fits.errors[k]], values(alone), rtol=1e-7)
        np.testing.assert_allclose(fits.V0[k].interval(), alone.V0.interval(), rtol=1e-10)
        assert fits.rmse[k] == pytest.approx(alone.rmse)


def test_gaps_and_repeats_are_left_out_with_a_notice():
    with pytest.warns(UserWarning, match="left out"):
        fit = eos.fit(np.r_[V, V[:5], 20], np.r_[E, E[:5], np.nan])
    assert sum("left out" in notice for notice in fit.notices) == 2
    np.testing.assert_allclose(values(fit), values(eos.fit(V, E)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((V, E[:-1]), {}, "share a shape"),
        (([V, V[:-1]], [E[:-1], E]), {}, "same lengths"),
        ((-V, E), {}, "positive"),
        ((V, E, "rose"), {}, "form must be one of"),
        ((V, E), {"noise": -1}, "noise must be positive"),
        ((V, E), {"window": (16, 14)}, "window must be"),
        ((V, E), {"window": (1, 2)}, "no energies"),
        ((V, E), {"energy_unit": "kJ"}, "energy_unit must be one of"),
        ((V, 0 * E), {}, "no minimum"),
        ((V, -E), {}, "no minimum"),
        ((V, -E, "gp"), {}, "no minimum"),
        ((V, 0 * E, "gp"), {}, "no minimum"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        eos.fit(*arguments, **options)


def test_results_save_and_load_whole(tmp_path):
    things = [eos.fit(V, E, "gp"), eos.fit(V, E, method="hmc"), eos.fit(V, [E, E + 1])]
    suq.save(things, tmp_path / "fits.h5")
    loaded = suq.load(tmp_path / "fits.h5")
    for before, after in zip(things, loaded, strict=True):
        np.testing.assert_array_equal(before.B.interval(), after.B.interval())
    np.testing.assert_allclose(loaded[0].predict(V), things[0].predict(V))
    assert loaded[1].diagnostics.converged


def test_the_suggested_volume_gains_what_was_promised():
    curve = known_curve(5, points=(9, 9), noise_share=(2e-3, 2e-3))
    advice = eos.analyze(curve.volumes, curve.energies, forms=["gp"], noise=curve.noise)
    energy = advice.gp.predict(advice.next_volume.volume)[0]
    more = np.r_[curve.volumes, advice.next_volume.volume], np.r_[curve.energies, energy]
    gained = 1 - (eos.fit(*more, "gp", noise=curve.noise).B.std / advice.gp.B.std) ** 2
    # An energy exactly at its prediction also vouches for the smoothness, and so gains more.
    assert 0.05 < advice.next_volume.gains[advice.next_volume.best, 1] < gained + 0.1
    assert (np.diff((advice.noises.upper - advice.noises.lower)[0, :, 0]) > 0).all()
