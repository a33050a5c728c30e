"""Telling whole checkpoints from those that a kill, a full disk or a copy has cut short."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from transformers.trainer import TRAINER_STATE_NAME

from reflect_r1.errors import UserError
from reflect_r1.files import UNFINISHED_FILE, write_whole

logger = logging.getLogger(__name__)

MANIFEST_FILE = "manifest.json"


class Manifest(BaseModel):
    """Written once every rank has saved.

    Attributes:
        settings: What must stay the same for a resumed run to be the same run.
        progress: Counters that the Trainer's own state lacks.
        files: The size of every file.
    """

    format_version: Literal[1] = 1
    settings: dict[str, Any]
    progress: dict[str, int]
    files: dict[str, int]


def checkpoints_in(run: Path) -> dict[int, Path]:
    """By step, in order."""
    steps = {folder: folder.name.removeprefix("checkpoint-") for folder in run.glob("checkpoint-*/")}
    return dict(sorted((int(step), folder) for folder, step in steps.items() if step.isdecimal()))


@contextmanager
def saving_to(folder: Path) -> Iterator[None]:
    """torch, safetensors and tokenizers each report a full disk in a way of their own."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"Cannot save to {folder} ({error}). If its disk is full, make room and pass --resume_from_checkpoint."
        ) from error


def begin_checkpoint(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / UNFINISHED_FILE).touch()


def seal_checkpoint(folder: Path, settings: dict[str, Any], progress: dict[str, int]) -> None:
    files = [file for file in sorted(folder.rglob("*")) if file.is_file() and file.name != UNFINISHED_FILE]
    for file in files:  # older checkpoints are deleted next, so this one must survive a power cut
        with open(file, "rb+") as opened:
            os.fsync(opened.fileno())
    sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    with write_whole(folder / MANIFEST_FILE) as manifest:
        manifest.write(Manifest(settings=settings, progress=progress, files=sizes).model_dump_json(indent=2))
    (folder / UNFINISHED_FILE).unlink()


def is_unfinished(folder: Path) -> bool:
    """Whether a run was stopped while it wrote this checkpoint, which is then safe to delete."""
    return (folder / UNFINISHED_FILE).exists() or not any(folder.iterdir())


def read_manifest(folder: Path) -> Manifest:
    """Raises `UserError` unless the checkpoint is whole."""
    refusal = f"{folder} is not a whole checkpoint"
    if is_unfinished(folder):
        raise UserError(f"{refusal}: the run stopped while it was being saved.")
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"{refusal}: its {MANIFEST_FILE} is missing or unreadable.") from error
    for name, size in manifest.files.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise UserError(f"{refusal}: {name} is missing or has changed in size.")
    return manifest


def wants_resume(request: str | Path | bool | None) -> bool:
    return bool(request) and str(request).lower() != "false"


def find_checkpoint(request: str | Path | bool | None, output_dir: Path) -> Path | None:
    """Where to resume: a checkpoint, or the newest whole one of a run's folder, or of `output_dir` given `true`.

    None means from the start, which is also how a run resumes if it was stopped before its first checkpoint.
    """
    if not wants_resume(request):
        return None
    run = output_dir if str(request).lower() in ("true", "latest") else Path(str(request))
    own = run.resolve() == output_dir.resolve()
    if not (own or run.is_dir()):
        raise UserError(f"`resume_from_checkpoint`: there is no folder {run}.")
    folders = list(checkpoints_in(run).values())
    if not (own or folders):
        read_manifest(run)
        return run
    for folder in reversed(folders):
        try:
            read_manifest(folder)
        except UserError as error:
            logger.warning("%s", error)
        else:
            return folder
    finished = any((run / name).exists() for name in (TRAINER_STATE_NAME, "metrics.json"))
    if not own or finished or not all(map(is_unfinished, folders)):
        raise UserError(f"{run} holds earlier results, but no whole checkpoint to resume from.")
    return None
