"""Reading and writing files."""

import hashlib
import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from xxhash import xxh3_128

from reflect_r1.errors import UserError


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """Open a user's UTF-8 file, naming it in any error."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered as an editor shows them."""
    with open_text(path) as file:
        yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())


def placed_lines(path: str | Path) -> Iterator[tuple[int, int, bytes]]:
    """The lines that are not blank, each with its number and the offset at which `line_at` finds it again."""
    offset = 0
    with open_text(path) as file:
        for number, line in enumerate(file.buffer, 1):
            if content := line.removeprefix(BOM_UTF8).strip():
                yield number, offset, content
            offset += len(line)


def line_at(path: str | Path, offset: int) -> bytes:
    with open_text(path) as file:
        file.buffer.seek(offset)
        return file.buffer.readline().removeprefix(BOM_UTF8).strip()


@contextmanager
def write_whole(path: Path) -> Iterator[TextIO]:
    """Write a file that takes its name only once it is complete."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = open(partial, "w", encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}).") from error
    try:
        with file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(content: Any, path: Path) -> None:
    with write_whole(path) as file:
        json.dump(content, file, indent=2, ensure_ascii=False, allow_nan=False)


def read_json(path: str | Path) -> Any:
    with open_text(path) as file:
        return parse_json(file.read(), path)


def parse_json(text: str, path: str | Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from error


def file_digest(path: str | Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[str | Path | None], overwrite: bool) -> None:
    """For commands with `--overwrite`. None stands for a file that was not named."""
    for output in filter(None, outputs):
        refuse_input(output, filter(None, inputs))
        if not overwrite:
            refuse_overwrite(output, "--overwrite")


def refuse_input(output: Path, inputs: Iterable[str | Path]) -> None:
    if output.exists() and any(os.path.exists(it) and output.samefile(it) for it in inputs):
        raise UserError(f"{output} is read by this command, so it cannot be written too. Choose another name.")


def refuse_overwrite(path: Path, flag: str, resume_flag: str = "") -> None:
    if path.exists():
        or_resume = f", or {resume_flag} to go on with it" if resume_flag else ""
        raise UserError(f"{path} exists. Choose another place, or pass {flag} to replace it{or_resume}.")
