"""What a published format says about itself, and finding one by name."""

import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.imports import import_named
from reflect_r1.protocol.questions import Question
from reflect_r1.readers import formats
from reflect_r1.readers.items import Item

FORMAT_NAMES = [module.name for module in pkgutil.iter_modules(formats.__path__)]


@dataclass(frozen=True)
class Answered:
    """A question, with the letter that the model finally chose, if it chose one, and the times that it looked at."""

    question: Question
    letter: str | None
    keyframes: Sequence[float]


@dataclass(frozen=True)
class OfficialRule:
    """How the benchmark's own scorer differs from ours. `credit` is None for a question that it leaves out."""

    description: str
    credit: Callable[[Answered], float | None]


@dataclass(frozen=True)
class Format:
    """A data set as it is published.

    Attributes:
        read: From one annotation file and `--video_root`, its questions, captions and left-out rows.
            It opens no video.
        files: Patterns that find annotation files, at any depth in a folder or a Hub repository.
        joins_files: Whether such files of one type, side by side, make one set. Otherwise the user must choose.
        joins_folders: Whether all such files make one set, wherever they lie.
        strict: Whether a bad row stops every command, because the file is the user's to mend. It always stops
            evaluation.
        has_broken_rows: Whether a question with no answer is a fault of the source, and not part of a test set.
        group_by: Tags by which accuracy is also reported. None stands for all that have few values.
        macro: Whether the headline is the mean over the groups of the first tag.
        subtitles: Whether they are shown unless the user says otherwise.
        submission: The content of the file that the official scorer reads.
        reference_frames: The tag that lists the frame numbers against which searches are scored.
    """

    read: Callable[[Path, Path | None], Iterable[Item]]
    files: tuple[str, ...]
    joins_files: bool = False
    joins_folders: bool = False
    strict: bool = False
    has_broken_rows: bool = False
    group_by: tuple[str, ...] | None = None
    macro: bool = False
    subtitles: bool = True
    official: OfficialRule | None = None
    submission: Callable[[Sequence[Answered]], Any] | None = None
    reference_frames: str | None = None


def format_named(name: str) -> Format:
    """A built-in format, or the user's own by import path."""
    if name not in FORMAT_NAMES and ":" not in name:
        raise UserError(f"There is no format {name!r}. Choose from {', '.join(FORMAT_NAMES)}, or give module:NAME.")
    found = import_named(name if ":" in name else f"{formats.__name__}.{name}:FORMAT")
    if not isinstance(found, Format):
        raise UserError(f"{name} is not a reflect_r1.readers.format.Format.")
    return found


def first_existing(*paths: Path) -> str:
    """For data that is published in several layouts. If none exists, errors will name the first."""
    return os.path.abspath(next((path for path in paths if path.exists()), paths[0]))


def present(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Columns that are worth keeping as tags, and that a copy of the file may lack."""
    return {name: row[name] for name in names if name in row}
