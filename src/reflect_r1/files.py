"""Reading and writing files."""

import errno
import hashlib
import json
import os
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat, takewhile
from pathlib import Path
from typing import IO, Any, TextIO

from xxhash import xxh3_128

from reflect_r1.errors import UserError

MAX_NESTING = 32
UNFINISHED_FILE = "UNFINISHED"  # is in a model's folder while it is being written
_MAX_LINE = 2**26
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
        yield from ((number, line) for number, line in enumerate(bounded_lines(file, path), 1) if line.strip())


def bounded_lines(file: IO[Any], path: str | Path) -> Iterator[Any]:
    for number, line in enumerate(takewhile(len, map(file.readline, repeat(_MAX_LINE + 1))), 1):
        if len(line) > _MAX_LINE:
            raise UserError(f"{path}, line {number}: has over {_MAX_LINE:,} characters.")
        yield line


def placed_lines(path: str | Path) -> Iterator[tuple[int, int, bytes]]:
    """The lines that are not blank, each with its number and the offset at which `line_at` finds it again."""
    offset = 0
    with open_text(path) as file:
        for number, line in enumerate(bounded_lines(file.buffer, path), 1):
            if content := line.removeprefix(BOM_UTF8).strip():
                yield number, offset, content
            offset += len(line)


def line_at(path: str | Path, offset: int) -> bytes:
    with open_text(path) as file:
        file.buffer.seek(offset)
        return file.buffer.readline().removeprefix(BOM_UTF8).strip()


@contextmanager
def naming_full_disk(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL:
            raise
        raise UserError(f"{path}: cannot be written ({error.strerror}). Make room, and run this again.") from error


@contextmanager
def write_whole(path: Path, binary: bool = False) -> Iterator[Any]:
    """Write a file that takes its name only once it is complete."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = open(partial, "wb") if binary else open(partial, "w", encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}).") from error
    try:
        with naming_full_disk(path), file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name on an empty file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(content: Any, path: Path) -> None:
    with write_whole(path) as file:
        json.dump(content, file, indent=2, ensure_ascii=False, allow_nan=False)


def write_figure(figure: Any, path: Path) -> None:
    with write_whole(path, binary=True) as file:
        figure.savefig(file, dpi=150, format=path.suffix[1:] or None)


def read_json(path: str | Path) -> Any:
    with open_text(path) as file:
        return parse_json(file.read(), path)


def parse_json(text: str, path: str | Path, first_line: int = 1) -> Any:
    try:
        content = json.loads(text.rstrip(), object_pairs_hook=_without_repeats)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(content, ensure_ascii=False).encode()
        return content
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}).") from error
    except (ValueError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, UnicodeEncodeError):
            cause = f"{error.object[max(0, error.start - 30) : error.end]!a} ends in half of a character"
        elif isinstance(error, RecursionError):
            cause = f"is nested more than {MAX_NESTING} deep"
        where = path if "\n" in text.strip() else f"{path}, line {first_line}"
        raise UserError(f"{where}: {cause}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in {str(pairs)[:80]}")
    return content


def too_deep(value: Any, levels: int = MAX_NESTING) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    return not levels or any(too_deep(it, levels - 1) for it in (value.values() if isinstance(value, dict) else value))


def file_digest(path: str | Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[str | Path | None], overwrite: bool) -> None:
    """For commands with `--overwrite`. None stands for a file that was not named."""
    named = list(filter(None, outputs))
    refuse_inputs(named, filter(None, inputs))
    if not overwrite:
        for output in named:
            refuse_overwrite(output, "--overwrite")


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    def identity(path: str | Path) -> tuple[int, int]:
        return (status := os.stat(path)).st_dev, status.st_ino

    read = {identity(it) for it in inputs if os.path.exists(it)}
    if output := next((it for it in outputs if it.exists() and identity(it) in read), None):
        raise UserError(f"{output} is read by this command, so it cannot be written too. Choose another name.")


def refuse_overwrite(path: Path, flag: str, resume_flag: str = "") -> None:
    if path.exists():
        or_resume = f", or {resume_flag} to go on with it" if resume_flag else ""
        raise UserError(f"{path} exists. Choose another place, or pass {flag} to replace it{or_resume}.")
