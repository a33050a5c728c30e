"""What lets a long job go on after a kill: a lock on its folder, its finished batches, and a check of its settings."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from reflect_r1.errors import UserError
from reflect_r1.files import naming_full_disk
from reflect_r1.ranks import rank


@contextmanager
def locked(folder: Path, job: str) -> Iterator[None]:
    """Keep a second run out of the folder."""
    if rank() > 0:
        yield
        return
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"{folder}: another {job} is writing there.") from None
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


class Journal:
    """Each rank appends batches of lines to a file of its own. A blank line ends a batch that is whole."""

    def __init__(self, folder: Path, name: str) -> None:
        """`name` has `{}` for the rank."""
        self._folder, self._pattern, self._own = folder, name.format("*"), folder / name.format(rank())

    @property
    def files(self) -> list[Path]:
        return sorted(self._folder.glob(self._pattern))

    def drop_cut_off_batch(self) -> None:
        if self._own.exists():
            os.truncate(self._own, max((end for _, end in _whole_batches(self._own)), default=0))

    def add(self, lines: Iterable[str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with naming_full_disk(self._own), open(self._own, "a", encoding="utf-8", newline="\n") as file:
            print(*lines, "", sep="\n", file=file, flush=True)
            os.fsync(file.fileno())

    def batches(self) -> Iterator[tuple[Path, dict[int, bytes]]]:
        """Those of all ranks, each with its lines by their offsets."""
        return ((path, lines) for path in self.files for lines, _ in _whole_batches(path))


def _whole_batches(path: Path) -> Iterator[tuple[dict[int, bytes], int]]:
    lines, offset = dict[int, bytes](), 0
    with open(path, "rb") as file:
        for line in file:
            if line == b"\n":
                yield lines, offset + 1
                lines = {}
            else:
                lines[offset] = line
            offset += len(line)


def changed_settings(earlier: Any, now: Any, free: Collection[str] = ()) -> str:
    """The first few differences in words, or nothing. No result depends on the `free` ones."""
    was, wanted = ({key: v for key, v in _flat(it).items() if key.split(".")[0] not in free} for it in (earlier, now))
    changes = [
        f"`{key}` was {str(was.get(key))[:60]}, and is now {str(wanted.get(key))[:60]}"
        for key in was | wanted
        if was.get(key) != wanted.get(key)
    ]
    return "; ".join(changes[:5])


def _flat(settings: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(settings, dict):
        return {prefix.rstrip("."): settings}
    return {key: it for name, value in settings.items() for key, it in _flat(value, f"{prefix}{name}.").items()}
