"""Questions and traces as datasets, checked before training starts."""

import random
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from pydantic import TypeAdapter
from tqdm import tqdm

from reflect_r1.errors import UserError, VideoError
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import gather, my_share
from reflect_r1.readers.questions import questions_from_rows, read_questions
from reflect_r1.readers.subtitles import read_subtitles
from reflect_r1.readers.traces import read_traces
from reflect_r1.video.decode import open_video
from reflect_r1.video.store import FrameStore

QuestionSource = str | Path | Sequence[str | Path] | Iterable[dict[str, Any]]
# Rows hold JSON, because users' tags need not fit one Arrow schema.
_QUESTION = TypeAdapter(Question)
_FAULTS_SHOWN = 10


def checked_questions(
    source: QuestionSource, video_root: str | None, samples: Sequence[int] | None = None, seed: int = 0
) -> list[Question]:
    """From question files, or from rows with their columns. `samples` says how many to draw from each file."""
    items: list[Any] = [source] if isinstance(source, str | Path) else list(source)
    if items and all(isinstance(item, str | Path) for item in items):
        parts = [(str(path), read_questions(path, video_root)) for path in items]
    else:
        rows = ((f"row {number}", row) for number, row in enumerate(items))
        parts = [("the dataset", questions_from_rows(rows, "the dataset", Path(video_root or ".")))]
    if samples and len(samples) != len(parts):
        raise UserError(f"`dataset_samples` has {len(samples)} counts for {len(parts)} file(s).")

    questions = []
    for place, (name, part) in enumerate(parts):
        if samples and not 0 <= samples[place] <= len(part):
            raise UserError(f"`dataset_samples` asks for {samples[place]} questions, and {name} has {len(part)}.")
        questions += random.Random(seed).sample(part, samples[place]) if samples else part
    check_videos(questions)
    return questions


def question_dataset(questions: Sequence[Question]) -> Dataset:
    return Dataset.from_dict({"question": [_QUESTION.dump_json(question).decode() for question in questions]})


def trace_dataset(
    source: str | Path | Sequence[str | Path], video_root: str | None, protocol: Protocol
) -> tuple[Dataset, list[Question]]:
    paths = [source] if isinstance(source, str | Path) else source
    traces = [trace for path in paths for trace in read_traces(path, protocol, video_root)]
    questions = [trace.question for trace in traces]
    check_videos(questions)
    return Dataset.from_dict({"trace": [trace.to_json() for trace in traces]}), questions


def check_videos(questions: Iterable[Question]) -> None:
    """Name the videos, and their subtitles, that do not open, now and not hours into the run."""

    def fault_of(question: Question) -> str | None:
        try:
            if question.subtitles:
                read_subtitles(question.subtitles)
            with open_video(question.video):
                return None
        except UserError as error:
            return f"question {question.id}: {error}"

    mine = my_share(list({(it.video, it.subtitles): it for it in questions}.values()))
    if faults := list(filter(None, gather([fault_of(it) for it in tqdm(mine, "Checking videos", delay=5)]))):
        raise UserError("\n  ".join([f"{len(faults)} video(s) cannot be read:", *faults[:_FAULTS_SHOWN]]))


@dataclass
class QuestionCollator:
    """Also decodes the batch's videos into the store, so that data-loader workers do it ahead of the step."""

    store: FrameStore

    def __call__(self, rows: list[dict[str, str]]) -> list[Question]:
        questions = [_QUESTION.validate_json(row["question"]) for row in rows]
        for video in {question.video for question in questions}:
            with suppress(VideoError):  # the rollout loop reports and counts it
                self.store.open(video)
        return questions
