import contextlib
import io

import pytest

from surrogate_uq.cli.main import main


@pytest.fixture
def command():
    """Runs `surrogate-uq`, and returns its status, output and errors."""

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main(list(map(str, arguments)))
        return status, out.getvalue(), err.getvalue()

    return run
