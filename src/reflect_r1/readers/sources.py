"""From a file, a folder or a Hub id to questions."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.archives import unpack_archives
from reflect_r1.readers.format import Format, format_named
from reflect_r1.readers.items import BAD_ROW, Caption, Item, LeftOut, Tally

_HUB_ID = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
# What else a format reads from beside its annotations.
_COMPANIONS = ("*map_*.json", "*cut_frame_mapping_*.json")


@dataclass(frozen=True)
class Source:
    """The annotation `files` that the user's `name` stands for. `folder` is set unless they named one file."""

    form: Format
    name: str
    files: list[Path]
    folder: Path | None
    video_root: Path | None
    subtitles: bool

    def items(self) -> Iterator[Item]:
        ids: set[str] = set()
        for file in self.files:
            for item in tqdm(self.form.read(file, self.video_root), f"Reading {file.name}", delay=2, leave=False):
                if isinstance(item, Question) and self.files[1:]:
                    if item.id in ids:
                        raise UserError(
                            f"{self.name}: the same ids are in more than one of {_listed(self.files)}. Name one file."
                        )
                    ids.add(item.id)
                if not self.subtitles and isinstance(item, Question):
                    item = replace(item, subtitles=None, subtitle_offset=0.0)
                yield item

    def questions(self, leave_out: Callable[[LeftOut], None], scored: bool = False) -> Iterator[Question]:
        """If they are to be `scored`, broken questions stay in, and a row that cannot be read is an error."""
        for item in self.items():
            if isinstance(item, Caption):
                leave_out(LeftOut("caption_only", item.id))
            elif isinstance(item, LeftOut):
                if item.reason == BAD_ROW and (scored or self.form.strict):
                    raise UserError(str(item))
                leave_out(item)
            elif not scored and (fault := self.fault_of(item)):
                leave_out(LeftOut(fault, item.id))
            else:
                yield item

    def fault_of(self, question: Question) -> str | None:
        if not self.form.has_broken_rows:
            return None
        if not all((question.question, *question.options)):
            return "empty_text"
        return None if question.answer else "no_answer"

    def unpack(self, questions: list[Question]) -> bool:
        """Unpack the folder's archives if the questions lack files. Returns whether paths may have changed."""
        if not self.folder or not _lacks_files(questions):
            return False
        folders = [self.folder, *(file.parent for file in self.files if self.form.joins_folders)]
        return sum(map(unpack_archives, dict.fromkeys(folders))) > 0

    @property
    def sha256(self) -> str:
        """Of the annotation files, one after another."""
        digest = hashlib.sha256()
        for file in self.files:
            with open(file, "rb") as content:
                hashlib.file_digest(content, lambda: digest)
        return digest.hexdigest()


@dataclass(frozen=True)
class QuestionSet:
    source: Source
    questions: list[Question]
    left_out: Tally


def open_source(
    form: Format,
    data: str,
    video_root: str | Path | None = None,
    subtitles: bool | None = None,
    needs_videos: bool = False,
) -> Source:
    """With `needs_videos`, a Hub repository is downloaded whole."""
    shows_subtitles = form.subtitles if subtitles is None else subtitles
    path, root = Path(data), Path(video_root) if video_root else None
    if _is_hub_id(data):
        wanted = [f"*{pattern}" for pattern in (*form.files, *["subtitle*"] * (needs_videos and shows_subtitles))]
        path = _download(data, None if needs_videos and not root else [*wanted, *_COMPANIONS])
    if not path.exists():
        raise UserError(f"{data}: no such file or folder.")
    folder = path if path.is_dir() else None
    return Source(form, data, _annotation_files(form, path, data) if folder else [path], folder, root, shows_subtitles)


def read_source(
    form: Format,
    data: str,
    video_root: str | Path | None = None,
    subtitles: bool | None = None,
    needs_videos: bool = False,
    scored: bool = True,
) -> QuestionSet:
    """All of a source's questions. With `needs_videos`, a folder's archives are unpacked if need be."""
    source = open_source(form, data, video_root, subtitles, needs_videos)

    def read() -> QuestionSet:
        left_out = Tally()
        return QuestionSet(source, list(source.questions(left_out.add, scored)), left_out)

    found = read()
    if not found.questions:
        raise found.left_out.nothing_left(data)
    found.left_out.warn(data)
    return read() if needs_videos and source.unpack(found.questions) else found


def answered_questions(
    data: str | Path, format: str = "questions", video_root: str | Path | None = None, needs_videos: bool = True
) -> list[Question]:
    """Questions to learn from, in the format of that name."""
    questions = read_source(format_named(format), str(data), video_root, None, needs_videos, scored=False).questions
    return require_answers(questions, str(data))


def require_answers(questions: list[Question], source: str) -> list[Question]:
    if unanswered := next((it for it in questions if it.answer is None), None):
        raise UserError(f"{source}: question {unanswered.id} has no answer, as in a test set, so it teaches nothing.")
    return questions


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
    sets = {it.with_name(it.suffix) for it in files} if form.joins_files else files
    if len(sets) > 1 and not form.joins_folders:
        raise UserError(f"{name}: has {_listed(files)}. Name the one to use.")
    return files


def _lacks_files(questions: list[Question]) -> bool:
    return not all(Path(file).exists() for file in {it for q in questions for it in (q.video, q.subtitles) if it})


def _listed(files: list[Path]) -> str:
    return ", ".join(map(str, files[:8])) + (" and more" if files[8:] else "")
