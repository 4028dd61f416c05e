"""Derivatives that contradict the values, as forces do when they are taken for gradients."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from surrogate_uq.models.exact.evidence import Evidence
from surrogate_uq.models.exact.hyperparameters import find_mode

_SCREENED_ROWS = 300
_SCREENING_NOISE = -4.0  # log g; enough to excuse a lengthscale that is only a guess
_DECISIVE = 6.0  # a log Bayes factor; data of the right sign reach it with probability under e⁻⁶


def _best_guess(evidence: Evidence) -> float:
    """The least negative log posterior among the starting points of a search."""
    thetas = evidence.model.starts(np.random.default_rng(0))
    vectors = evidence.prior[0].repeat(len(thetas), 1)
    vectors[:, : thetas.shape[1]], vectors[:, evidence.noise_columns] = thetas, _SCREENING_NOISE
    return float(evidence.value(vectors).nan_to_num(torch.inf).min())


def refuse_wrong_sign(evidence: Evidence, order: Tensor, names: tuple[str, ...]) -> None:
    """Raise if the values are far more probable with the derivatives' signs reversed.

    That is tried for all derivatives, and for those along each input alone. Only a reversal that
    looks better at first sight costs a search.
    """
    # Rows near one another test the derivatives best, so a large set keeps one neighbourhood.
    places = evidence.x[:, : len(names)]
    rows = (places - places.mean(0)).norm(dim=1).argsort(stable=True)[:_SCREENED_ROWS]
    evidence, order = evidence.rows(rows), order[rows]
    if order.any(1).all() or not order.any():
        return
    reversals = {"the derivatives": order.any(1)}
    for name, odd in zip(names, order.T % 2 == 1, strict=True):
        if odd.any() and not torch.equal(odd, order.any(1)):
            reversals[f"the derivatives along {name!r}"] = odd
    options = {
        which: replace(evidence, y=torch.where(flipped, -evidence.y, evidence.y))
        for which, flipped in reversals.items()
    }
    guesses = {which: _best_guess(option) for which, option in options.items()}
    which = min(guesses, key=guesses.__getitem__)
    if guesses[which] >= _best_guess(evidence):
        return
    given, reverse = (find_mode(e, np.random.default_rng(0)) for e in (evidence, options[which]))
    if given.value - reverse.value > _DECISIVE:
        raise ValueError(
            f"{which} contradict the values, and agree with them once their sign is reversed. "
            "Forces and pressures are minus the gradient of an energy; if these are, negate them"
        )
