import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from tests.devices import NoDefaultDevice

pytest.register_assert_rewrite("tests.contract")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets; tests that ask for it are skipped without it."""
    folder = os.environ.get("SURROGATE_UQ_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SURROGATE_UQ_DATA does not name the data folder")
    return Path(folder)


def pytest_addoption(parser):
    about = "run every test under the check for tensors that would be on the wrong device"
    parser.addoption("--device-check", action="store_true", help=about)


@pytest.fixture(autouse=True)
def _devices(request):
    if request.node.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    with NoDefaultDevice() if request.config.getoption("--device-check") else nullcontext():
        yield
