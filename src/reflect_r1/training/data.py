"""Questions and traces as datasets, checked before training starts."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from pydantic import TypeAdapter
from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.ranks import gather, my_share
from reflect_r1.readers.items import LeftOut, Tally
from reflect_r1.readers.questions import questions_from_rows
from reflect_r1.readers.released_traces import holds_released_traces
from reflect_r1.readers.sources import answered_questions, require_answers
from reflect_r1.readers.traces import TracePlace, TraceReader, trace_file
from reflect_r1.readers.validation import file_faults, probe
from reflect_r1.video.store import FrameStore

QuestionSource = str | Path | Sequence[str | Path] | Iterable[dict[str, Any]]
# Rows hold JSON, because users' tags need not fit one Arrow schema.
_QUESTION = TypeAdapter(Question)
_FAULTS_SHOWN = 10
TRACE_FORMATS = ("traces", "reflect_r1")


def checked_questions(
    source: QuestionSource,
    video_root: str | None,
    formats: Sequence[str] | None = None,
    samples: Sequence[int] | None = None,
    seed: int = 0,
) -> list[Question]:
    """From files, folders or Hub ids, or from rows of a question file. `samples` says how many to draw from each."""
    items: list[Any] = [source] if isinstance(source, str | Path) else list(source)
    if items and all(isinstance(item, str | Path) for item in items):
        named = zip(items, formats_of(items, formats, "questions"), strict=True)
        parts = [(str(path), answered_questions(path, format, video_root)) for path, format in named]
    else:
        rows = ((f"row {number}", row) for number, row in enumerate(items))
        part = questions_from_rows(rows, "the dataset", Path(video_root or "."))
        parts = [("the dataset", require_answers(part, "the dataset"))]
    if samples and len(samples) != len(parts):
        raise UserError(f"`dataset_samples` has {len(samples)} counts for {len(parts)} file(s).")

    questions = []
    for place, (name, part) in enumerate(parts):
        if samples and not 0 <= samples[place] <= len(part):
            raise UserError(f"`dataset_samples` asks for {samples[place]} questions, and {name} has {len(part)}.")
        questions += random.Random(seed).sample(part, samples[place]) if samples else part
    check_videos(questions)
    return questions


def formats_of(sources: Sequence[Any], formats: str | Sequence[str] | None, default: str) -> list[str]:
    """One for each source, given one for all or one for each."""
    names = [formats] if isinstance(formats, str) else list(formats or [default])
    if len(names) not in (1, len(sources)):
        raise UserError(f"`dataset_format` has {len(names)} names for {len(sources)} file(s).")
    return names * len(sources) if len(names) == 1 else names


def question_dataset(questions: Sequence[Question]) -> Dataset:
    return Dataset.from_dict({"question": [_QUESTION.dump_json(question).decode() for question in questions]})


def trace_files(source: str | Path | Sequence[str | Path], formats: Sequence[str] | None) -> list[Path]:
    names = [source] if isinstance(source, str | Path) else source
    if others := set(formats_of(names, formats, "traces")) - set(TRACE_FORMATS):
        raise UserError(
            f"`dataset_format` {min(others)} holds questions, which have no traces until train_sft.py or "
            "`reflect-r1 data synthesize` has written some. Name those."
        )
    return list(map(trace_file, names))


def trace_dataset(files: Sequence[Path], reader: TraceReader, max_misfits: float) -> tuple[Dataset, list[Question]]:
    """Rows say only where each trace is. Up to `max_misfits` of the authors' rows may be left out, and none of ours."""
    found: list[tuple[TracePlace, Question]] = []
    for file in files:
        misfits, before, released = Tally(), len(found), holds_released_traces(file)
        for item in reader.scan(file):
            if not isinstance(item, LeftOut):
                found.append(item)
            elif not released:
                raise UserError(str(item))
            else:
                misfits.add(item)
        bad, good = misfits.reasons.total(), len(found) - before
        if not good or bad > max_misfits * (bad + good):
            advice = "too many rows do not fit. Mend them, or raise `max_misfit_share`." if good else "has no traces."
            raise UserError(f"{file}: {advice} {misfits}".strip())
        misfits.warn(str(file))
    questions = [question for _, question in found]
    check_videos(questions)
    return Dataset.from_list([place for place, _ in found]), questions


def check_videos(questions: Sequence[Question]) -> None:
    """Name what cannot be read now, and not hours into the run. Ranks share the work."""
    videos = list(dict.fromkeys(question.video for question in questions))
    probes = gather([probe(video) for video in tqdm(my_share(videos), "Checking videos", delay=5)])
    faults = {it.cause: str(it) for _, it in file_faults(questions, dict(zip(videos, probes, strict=True)))}
    if faults:
        advice = "`reflect-r1 data check FILE --output NEW` keeps the rows that can be used."
        shown = list(faults.values())[:_FAULTS_SHOWN]
        raise UserError("\n  ".join([f"{len(faults)} video(s) cannot be read:", *shown, advice]))


@dataclass
class QuestionCollator:
    """Also decodes the batch's videos into the store, so that data-loader workers do it ahead of the step."""

    store: FrameStore

    def __call__(self, rows: list[dict[str, str]]) -> list[Question]:
        questions = [_QUESTION.validate_json(row["question"]) for row in rows]
        for video in {question.video for question in questions}:
            self.store.prepare(video)
        return questions
