"""From a file, a folder or a Hub id to questions."""

import hashlib
import re
from dataclasses import dataclass, replace
from pathlib import Path

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.archives import unpack_archives
from reflect_r1.readers.format import Format

_HUB_ID = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class Source:
    """`sha256` is that of the annotation files, one after another."""

    questions: list[Question]
    sha256: str


def read_source(
    form: Format,
    data: str,
    video_root: str | Path | None = None,
    subtitles: bool | None = None,
    needs_videos: bool = False,
) -> Source:
    """With `needs_videos`, a Hub repository is downloaded whole, and a folder's archives are unpacked if need be."""
    shows_subtitles = form.subtitles if subtitles is None else subtitles
    path, root = Path(data), Path(video_root) if video_root else None
    if _is_hub_id(data):
        wanted = [f"*{pattern}" for pattern in (*form.files, *["subtitle*"] * (needs_videos and shows_subtitles))]
        path = _download(data, None if needs_videos and not root else [*wanted, "*map_*.json"])
    if not path.exists():
        raise UserError(f"{data}: no such file or folder.")
    files = _annotation_files(form, path, data) if path.is_dir() else [path]

    def read() -> list[Question]:
        questions = [question for file in files for question in form.read(file, root)]
        return questions if shows_subtitles else [replace(it, subtitles=None, subtitle_offset=0.0) for it in questions]

    questions = read()
    if not questions:
        raise UserError(f"{data}: has no questions of this format.")
    if len({question.id for question in questions}) < len(questions):
        raise UserError(f"{data}: the same ids are in more than one of {_listed(files)}. Name one file.")
    if needs_videos and path.is_dir() and _lacks_files(questions) and unpack_archives(path):
        questions = read()
    return Source(questions, hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest())


def _is_hub_id(data: str) -> bool:
    """A mistyped path must not be sent to the Hub."""
    match = _HUB_ID.fullmatch(data)
    return bool(match and not Path(match[1]).exists() and not data.lower().endswith(_FILE_SUFFIXES))


def _download(name: str, patterns: list[str] | None) -> Path:
    from huggingface_hub import cached_assets_path, snapshot_download

    # A folder of our own, because archives are unpacked in it.
    folder = cached_assets_path("reflect_r1", "datasets", name.replace("/", "--"))
    try:
        return Path(snapshot_download(name, repo_type="dataset", local_dir=folder, allow_patterns=patterns))
    except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
        raise UserError(
            f"{name}: is no file or folder, and cannot be had from the Hub as a data set: {error}"
        ) from error


def _annotation_files(form: Format, folder: Path, name: str) -> list[Path]:
    found = {file for pattern in form.files for file in folder.rglob(pattern)}
    files = sorted(it for it in found if not any(part.startswith((".", "__")) for part in it.relative_to(folder).parts))
    if not files:
        raise UserError(f"{name}: has no file named {' or '.join(form.files)}. Name the annotation file itself.")
    if len({it.with_name(it.suffix) for it in files} if form.joins_files else files) > 1:
        raise UserError(f"{name}: has {_listed(files)}. Name the one to use.")
    return files


def _lacks_files(questions: list[Question]) -> bool:
    return not all(Path(file).exists() for file in {it for q in questions for it in (q.video, q.subtitles) if it})


def _listed(files: list[Path]) -> str:
    return ", ".join(map(str, files[:8])) + (" and more" if files[8:] else "")
