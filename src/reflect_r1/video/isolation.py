"""FFmpeg runs in helper processes, so that a file on which it hangs or crashes costs only that file.

They are plain subprocesses: `multiprocessing` would run the user's script again, and refuses data-loader workers.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from reflect_r1.errors import UserError, VideoError

_START_SECONDS = 600  # importing from a busy network drive is not the file's fault
_REPORT_SECONDS = 0.1


class _Helper:
    def __init__(self) -> None:
        self._started = False
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as it; it.serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the caller, which then stops it
            )

    def call(self, function: Callable[..., Any], path: str | Path, *args: Any) -> tuple[str, Any]:
        timeout, progress = _timeout(), None
        wait = timeout if self._started else max(timeout, _START_SECONDS)
        try:
            self.connection.send((os.getcwd(), function, path, args))
            while self.connection.poll(wait):
                kind, content = self.connection.recv()
                if kind != "alive":
                    return kind, content
                wait, self._started = timeout, True
                if content:
                    name = f"Decoding {Path(path).name}"
                    progress = progress or tqdm(desc=name, total=content[1], unit="frame", delay=3, leave=False)
                    progress.update(content[0] - progress.n)
        except EOFError, ConnectionError:
            status = self.process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise VideoError(f"{path}: the decoder crashed on it ({cause}).") from None
        finally:
            if progress is not None:
                progress.close()
        raise VideoError(f"{path}: the decoder made no progress on it for {wait:g} s.")

    def stop(self) -> None:
        self.process.kill()
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):  # a process that waits on a dead drive cannot be killed
            self.process.wait(5)


class _Caller:
    """A helper's line to the process that it serves."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._last = connection, threading.Lock(), 0.0

    def send(self, kind: str, content: Any) -> None:
        with self._lock:
            self._connection.send((kind, content))

    def report(self, progress: tuple[int, int] | None) -> None:
        if (now := time.monotonic()) - self._last > _REPORT_SECONDS:
            self._last = now
            self.send("alive", progress)


_idle: list[_Helper] = []
_caller: _Caller | None = None
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _stop_helpers() -> None:
    while _idle:
        _idle.pop().stop()


def _timeout() -> float:
    setting = os.environ.get("REFLECT_R1_DECODE_TIMEOUT", "60")
    with suppress(ValueError):
        if 0 < float(setting) < 1e6:
            return float(setting)
    raise UserError(f"REFLECT_R1_DECODE_TIMEOUT is {setting!r}, and must be a number of seconds above 0.")


def _take_helper() -> _Helper:
    with suppress(IndexError):
        while (helper := _idle.pop()).process.poll() is not None:
            helper.stop()
        return helper
    return _Helper()


def isolated[F: Callable[..., Any]](function: F) -> F:
    """Run a module's function of a video's path in a helper. In long work it must call `alive`."""

    @wraps(function)
    def call(path: str | Path, *args: Any) -> Any:
        if _caller:
            return function(path, *args)
        helper = _take_helper()
        try:
            kind, content = helper.call(call, path, *args)
        except BaseException:
            helper.stop()
            raise
        _idle.append(helper)
        if kind == "refused":
            raise VideoError(content)
        if kind == "failed":
            raise VideoError(f"{path}: the decoder failed on it ({content}).")
        return content

    return cast(F, call)


def alive(progress: tuple[int, int] | None = None) -> None:
    """Put off the time-out. `progress` is the frames that are done, and their total."""
    if _caller:
        _caller.report(progress)


def serve(descriptor: int) -> None:
    global _caller
    connection = Connection(descriptor)
    _caller = _Caller(connection)
    with suppress(EOFError, ConnectionError):  # the caller is gone
        while True:
            folder, function, path, args = connection.recv()
            _caller.send("alive", None)
            try:
                os.chdir(folder)
                _caller.send("done", function(path, *args))
            except VideoError as error:
                _caller.send("refused", str(error))
            except Exception as error:  # odd files break assumptions of every kind
                _caller.send("failed", traceback.format_exception_only(error)[-1].strip())
