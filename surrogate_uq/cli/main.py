"""The entry point: parse the arguments, run one command, and turn failures into one line.

A command is a module with a docstring, `add_arguments(parser)` and `run(arguments)`. It imports
the library inside `run`, so that `--help` does not wait for NumPy or torch.
"""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from surrogate_uq import __version__
from surrogate_uq.cli.common import note

COMMANDS = (
    "fit",
    "predict",
    "show",
    "report",
    "export",
    "suggest",
    "optimize",
    "calibrate",
    "run",
    "eos",
)
DEBUG_VARIABLE = "SURROGATE_UQ_DEBUG"
_OBJECTS_PER_COLLECTION = 1_000_000  # more than importing the libraries makes


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command."""
    parser = _Parser(
        prog="surrogate-uq",
        description="From a table of runs to a validated surrogate, its statistics and a report.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__package__}.{name}")
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    if argv is None:  # the process is ours; searching its imports for garbage would take a second
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as interrupt:
        note(" ".join(["interrupted.", *getattr(interrupt, "__notes__", [])]))
        return 130
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        note(f"error: {_one_line(error)}")
        return 1
    return 0


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    elif isinstance(error, ValueError | OSError | ImportError):
        message = str(error)
    else:
        message = f"{type(error).__name__}: {error} (set {DEBUG_VARIABLE}=1 for a traceback)"
    message = " ".join([message, *getattr(error, "__notes__", [])])
    return "".join(filter(str.isprintable, " ".join(message.split())))
