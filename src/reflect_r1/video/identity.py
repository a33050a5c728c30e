"""Knowing a file by its content, so that nothing made from it outlasts a change to it."""

import os
from contextlib import suppress
from pathlib import Path

from reflect_r1.errors import VideoError
from reflect_r1.files import file_digest
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.video.cache import ArrayCache
from reflect_r1.video.container import file_status


def file_version(path: str) -> str:
    """Changes whenever the file does, and often when it does not."""
    stat = file_status(path)
    return f"{stat.st_ino}/{stat.st_size}/{stat.st_mtime_ns}/{stat.st_ctime_ns}"


def file_uri(path: str) -> str:
    return Path(os.path.abspath(path)).as_uri()


def content_digest(path: str, version: str, cache: ArrayCache) -> str:
    """Hash the whole file, once for each version."""
    key = f"content/{file_uri(path)}/{version}"
    if not (digest := bytes(cache.map_bytes(key))):
        try:
            digest = file_digest(path)
        except OSError as error:
            raise VideoError(f"{path}: {error.strerror}.") from error
        cache.put_bytes(key, digest)
    return digest.hex()


def source_digest(question: Question, cache: ArrayCache) -> str | None:
    """Of a question's video and subtitles, if they are there."""
    with suppress(VideoError):
        paths = filter(None, (question.video, question.subtitles))
        return "+".join(content_digest(path, file_version(path), cache) for path in paths)
    return None


def is_stale(rollout: Rollout, question: Question, cache: ArrayCache) -> bool:
    """Whether the question's files now hold something else than the rollout was made from."""
    return bool(rollout.source_digest) and source_digest(question, cache) not in (None, rollout.source_digest)
