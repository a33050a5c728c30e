"""The steps of a long run. Each has its own process and log, and is not repeated once it has finished."""

import multiprocessing
import os
import shlex
import sys
import time
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

from reflect_r1.cli.main import main
from reflect_r1.errors import UserError
from reflect_r1.files import read_json, write_json
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.yaml_files import extended, read_yaml

# Forked with the libraries loaded, since loading them takes longer than most steps do.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["reflect_r1.cli.train", "reflect_r1.evaluation.run"])


def command(folder: Path, name: str, *words: object) -> None:
    """`reflect-r1` with these words."""
    argv = list(map(str, words))
    settings: dict[str, Any] = {"command": shlex.join(["reflect-r1", *argv])}
    if recipes := _values(argv, "--config"):
        settings["recipe"] = extended(Path(recipes[0]), read_yaml(recipes[0]))
    if layers := _values(argv, "--protocol"):
        settings["protocol"] = load_protocol(layers).model_dump(mode="json")
    step(folder, name, settings, main, argv)


def _values(argv: list[str], flag: str) -> list[str]:
    return list(takewhile(lambda it: not it.startswith("--"), argv[argv.index(flag) + 1 :])) if flag in argv else []


def step(folder: Path, name: str, settings: dict[str, Any], work: Callable[..., Any], *arguments: Any) -> None:
    log, done = (folder / "steps" / f"{name}{suffix}" for suffix in (".log", ".json"))
    if done.exists():
        if read_json(done)["settings"] != settings:
            raise UserError(f"{done}: this step ran with other settings. Choose another --output_dir.")
        return
    log.parent.mkdir(parents=True, exist_ok=True)
    print(f"{folder}: {name}", file=sys.stderr, flush=True)
    started = time.monotonic()
    process = _PROCESSES.Process(target=_logged, args=(log, work, arguments))
    process.start()
    process.join()
    if process.exitcode:
        last_line = "".join(log.read_text(encoding="utf-8").splitlines()[-1:])
        raise UserError(f"{name} ended with status {process.exitcode}; see {log}. Its last line: {last_line}")
    write_json({"settings": settings, "seconds": round(time.monotonic() - started, 1)}, done)


def _logged(log: Path, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    with open(log, "wb") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    work(*arguments)
