import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.contract")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets; tests that ask for it are skipped without it."""
    folder = os.environ.get("SURROGATE_UQ_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SURROGATE_UQ_DATA does not name the data folder")
    return Path(folder)
