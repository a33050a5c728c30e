"""What every command does alike."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from io import TextIOWrapper

from reflect_r1.errors import UserError
from reflect_r1.files import naming_full_disk


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Around a command's import of torch and the rest, a quarter of which goes on searching them for garbage."""
    if "torch" in sys.modules:  # the process is somebody else's
        yield
        return
    atexit.register(_quiet_teardown)  # before the libraries' handlers, so that it runs after them
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _quiet_teardown() -> None:
    """Triton would list frozen objects as leaks, below our last message. Thawing them takes over a second."""
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def progress_to_stderr() -> AbstractContextManager[object]:
    """For work that trains or saves a model: the Trainer and DeepSpeed log to standard output, which is for results."""
    return redirect_stdout(sys.stderr)


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    """A user's mistake ends in a message and status 2, without a traceback."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot encode every character
    try:
        with naming_full_disk("The output"):
            yield
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
