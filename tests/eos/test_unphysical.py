import numpy as np
import pytest

import surrogate_uq as suq
from surrogate_uq.eos.fitting import ALL_FORMS

V = np.arange(10, 12.1, 0.5)
KINKED = [-10, -10.5, -11, -11.4, -11.3]


@pytest.mark.parametrize("form", ALL_FORMS)
def test_every_form_refuses_an_unphysical_curve(form):
    with pytest.raises(suq.eos.UndeterminedError, match="unphysical"):
        suq.eos.fit(V, KINKED, form)


def test_an_analysis_refuses_it_before_any_other_fit():
    stages = []
    with pytest.raises(suq.eos.UndeterminedError, match="unphysical"):
        suq.eos.analyze(V, KINKED, progress=lambda stage, _: stages.append(stage))
    assert len(stages) == 1


def test_among_many_curves_only_it_has_no_answer():
    with pytest.warns(UserWarning, match="index 1: the curve is unphysical"):
        fits = suq.eos.fit([V, V], [0.05 * (V - 11.1) ** 2, KINKED], "birch")
    assert np.isnan(fits.B.value).tolist() == [False, True]
