"""One study of each design from the audit, with two quick candidates."""

import pytest

import surrogate_uq as suq
from experiments.audit.scoring import judged, score
from experiments.audit.studies import DESIGNS, SPACE_FILLING, case


@pytest.mark.parametrize("index", range(8, 16), ids=DESIGNS)
def test_no_design_is_trusted_and_wrong(index):
    model = suq.AutoSurrogate(candidates={"GP": suq.ExactGP("rbf"), "PCE": suq.PolynomialChaos()})
    (found,) = judged([score(case("development", index), model)]).itertuples()
    assert not (found.trusted and found.wrong)
    assert found.coverage > 0.8 and found.mean_held
    if found.design == "random":
        assert found.trusted
    elif found.design not in (*SPACE_FILLING, "correlated"):
        assert not found.trusted
