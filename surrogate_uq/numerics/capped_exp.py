"""An exponential that turns linear, so that undoing a log scale cannot give astronomical values."""

from torch import Tensor

HEADROOM = 1.0  # a log scale turns linear this far past the farthest run: a factor of e


def capped_exp(z: Tensor, cap: float) -> Tensor:
    """exp(z) up to z = `cap`, and its tangent from there on."""
    return z.clamp_max(cap).exp() * (1 + (z - cap).clamp_min(0))
