"""Commands in processes that can be killed, or given a full disk. Forked from one that has the libraries loaded."""

import multiprocessing
import os
import resource
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from reflect_r1.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["reflect_r1.cli.train", "reflect_r1.cli.evaluate", "reflect_r1.demo.model"])


class Ended(NamedTuple):
    status: int
    output: str
    seconds: float


def attempt(arguments, environment, kill_after=None, largest_file=None):
    """The clock starts with the command."""
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(
        target=_run, args=(list(map(str, arguments)), os.environ | environment, largest_file, theirs)
    )
    process.start()
    theirs.close()
    ours.recv()
    started = time.monotonic()
    if not ours.poll(600 if kill_after is None else kill_after):
        process.kill()
        output = ""
    else:
        output = ours.recv()
    seconds = time.monotonic() - started
    process.join()
    return Ended(process.exitcode, output, seconds)


def _run(arguments, environment, largest_file, connection):
    os.environ.update(environment)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.dont_write_bytecode, output = True, StringIO()
    connection.send("started")
    try:
        with redirect_stdout(output), redirect_stderr(output):
            main(arguments)
    finally:
        connection.send(output.getvalue()[-3000:] + str(sys.exc_info()[1]))
