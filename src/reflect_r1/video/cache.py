"""The disk cache behind frames, embeddings and frozen vision features: bounded, atomic and shared by processes."""

import os
from pathlib import Path

import diskcache
import numpy as np
import safetensors.numpy

from reflect_r1.errors import UserError


class ArrayCache:
    """Named arrays by key. `REFLECT_R1_CACHE` moves it, and `REFLECT_R1_CACHE_GB` sets its size."""

    def __init__(self) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "reflect_r1"
        self.folder = Path(os.environ.get("REFLECT_R1_CACHE") or default).expanduser()
        try:
            self.size_limit = int(float(os.environ.get("REFLECT_R1_CACHE_GB", 100)) * 1e9)
            self._entries = diskcache.Cache(self.folder, size_limit=self.size_limit)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot open the frame store; check REFLECT_R1_CACHE(_GB): {error}") from error

    @property
    def size(self) -> int:
        return self._entries.volume()

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        entry = self._entries.get(key, retry=True)
        return None if entry is None else safetensors.numpy.load(entry)

    def put(self, key: str, **arrays: np.ndarray) -> None:
        # Bytes are stored as they are; diskcache would pickle anything else.
        self._entries.set(key, safetensors.numpy.save(arrays), retry=True)
