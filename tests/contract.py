"""The contract suite and its test data, which the tests of every model share."""

from surrogate_uq.testing.contract import ModelContract, design, global_state, rmse, smooth
from surrogate_uq.testing.devices import NoDefaultDevice

__all__ = ["ModelContract", "NoDefaultDevice", "design", "global_state", "rmse", "smooth"]
