"""Tests for the authors of models. It needs pytest, so the rest of the library never imports it."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.contract")  # failures then show their values

from surrogate_uq.testing.contract import ModelContract  # noqa: E402

__all__ = ["ModelContract"]
