"""The disk cache behind frames, embeddings and frozen vision features: bounded, atomic and shared by processes."""

import mmap
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import diskcache
import numpy as np
import safetensors.numpy

from reflect_r1.errors import UserError

_DEFAULT_LIMIT = 100 * 10**9


class ArrayCache:
    """Named arrays, or bytes, by key. `REFLECT_R1_CACHE` moves it, and `REFLECT_R1_CACHE_GB` sets its size."""

    def __init__(self) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "reflect_r1"
        self.folder = Path(os.environ.get("REFLECT_R1_CACHE") or default).expanduser().absolute()
        with self._naming_faults("open"):
            self._entries = diskcache.Cache(self.folder, disk=_BytesOnly)
            limit = os.environ.get("REFLECT_R1_CACHE_GB")
            # By default it leaves half of the disk that it could take, since checkpoints may need that.
            self.size_limit = int(float(limit) * 1e9) if limit else min(_DEFAULT_LIMIT, (self.free + self.size) // 2)
            self._entries.reset("size_limit", self.size_limit, update=False)

    @property
    def size(self) -> int:
        return self._entries.volume()

    @property
    def free(self) -> int:
        """Of the disk."""
        return shutil.disk_usage(self.folder).free

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        with suppress(safetensors.SafetensorError), self._naming_faults("read"):  # a power cut may leave a stump
            return None if (entry := self._entries.get(key, retry=True)) is None else safetensors.numpy.load(entry)
        return None

    def put(self, key: str, **arrays: np.ndarray) -> None:
        self.put_bytes(key, safetensors.numpy.save(arrays))

    def map_bytes(self, key: str) -> memoryview:
        """Empty if there are none. They are read only as they are used, and outlast their entry."""
        with self._naming_faults("read"):
            entry = self._entries.get(key, b"", read=True, retry=True)
            if isinstance(entry, bytes):  # small ones have no file
                return memoryview(entry)
            with entry as file:
                size = os.fstat(file.fileno()).st_size
                return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) if size else b"")

    def put_bytes(self, key: str, content: bytes) -> None:
        with self._naming_faults("write to"):
            self._entries.set(key, content, retry=True)

    @contextmanager
    def _naming_faults(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, OverflowError, sqlite3.Error) as error:
            raise UserError(
                f"Cannot {verb} the frame store in {self.folder} ({error}). Check its disk, REFLECT_R1_CACHE and "
                "REFLECT_R1_CACHE_GB. It is only a cache, and may be deleted."
            ) from error


class _BytesOnly(diskcache.Disk):
    """diskcache would unpickle an entry that says it is a pickle, and a store may be shared with other people."""

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> object:
        if mode == diskcache.core.MODE_PICKLE:
            raise ValueError("it holds an entry that is not ours")
        return super().fetch(mode, filename, value, read)
