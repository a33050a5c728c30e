"""Unpacking a benchmark's zip and tar files where they lie. No file that is already there is replaced."""

import shutil
import tarfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from reflect_r1.errors import UserError

_STATE = ".unpacked"


def unpack_archives(folder: Path) -> bool:
    """Unpack those at the top of `folder` that have not been yet. Returns whether there are any."""
    archives: dict[str, list[Path]] = {}
    for file in sorted(folder.glob("[!.]*")):
        name = file.name.partition(".part.")[0]
        if name.endswith((".zip", ".tar", ".tar.gz")):
            archives.setdefault(name, []).append(file)
    for name, parts in tqdm(archives.items(), "Unpacking", unit="archive", delay=2):
        try:
            (folder / _STATE).mkdir(exist_ok=True)
            with FileLock(folder / _STATE / "lock"):  # ranks start together
                if not (folder / _STATE / name).exists():
                    _unpack(parts, folder)
                    (folder / _STATE / name).touch()
        except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
            raise UserError(f"{folder / name}: cannot be unpacked ({error}).") from error
    return bool(archives)


def _unpack(parts: Sequence[Path], folder: Path) -> None:
    # By way of a scratch folder, so that a kill leaves no half of a video under its real name.
    scratch = folder / _STATE / "partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    if parts[0].suffix == ".zip":
        with zipfile.ZipFile(parts[0]) as zipped:
            zipped.extractall(scratch)
    else:
        with tarfile.open(fileobj=_Joined(parts), mode="r|*", bufsize=2**16) as tarred:  # type: ignore[call-overload]
            tarred.extractall(scratch, filter="data")
    _move_into(scratch, folder)
    shutil.rmtree(scratch)


def _move_into(source: Path, folder: Path) -> None:
    """A new folder arrives whole, so that no reader takes a file that is yet to come for one that does not exist."""
    for item in list(source.iterdir()):
        target = folder / item.name
        if not target.exists():
            shutil.move(item, target)
        elif item.is_dir():
            _move_into(item, target)


class _Joined:
    """The parts of a split file, read as one."""

    def __init__(self, parts: Sequence[Path]) -> None:
        self._parts, self._offset = list(parts), 0

    def read(self, size: int) -> bytes:
        content = b""
        while self._parts and len(content) < size:
            with open(self._parts[0], "rb") as file:
                file.seek(self._offset)
                piece = file.read(size - len(content))
            content += piece
            self._parts, self._offset = (self._parts, self._offset + len(piece)) if piece else (self._parts[1:], 0)
        return content
