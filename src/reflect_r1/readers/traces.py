"""Trace files, ours and the authors'. They are checked once, then read a line at a time, and never held in memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from pydantic import ValidationError
from tqdm import tqdm
from xxhash import xxh3_64_hexdigest

from reflect_r1.errors import UserError, describe
from reflect_r1.files import line_at, placed_lines
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.format import Format, first_existing
from reflect_r1.readers.items import BAD_ROW, LeftOut
from reflect_r1.readers.released_traces import (
    TRACE_FILES,
    ReleasedTrace,
    holds_released_traces,
    parse_released_trace,
    released_root,
)
from reflect_r1.readers.rows import first_row
from reflect_r1.readers.sources import open_source

Trace = Rollout | ReleasedTrace


class TracePlace(TypedDict):
    """Where a trace is. It is a row of the SFT data set."""

    path: str
    line: int
    offset: int
    digest: str
    released: bool


def trace_file(name: str | Path) -> Path:
    """The file itself, or the authors' in their folder or Hub repository."""
    (file,) = open_source(Format(lambda *_: (), TRACE_FILES), str(name)).files
    return file


def holds_traces(path: Path) -> bool:
    row = first_row(path)
    return holds_released_traces(path) or ("stages" in row and isinstance(row.get("question"), dict))


@dataclass(frozen=True)
class TraceReader:
    protocol: Protocol | None
    video_root: str | None = None

    def scan(self, path: Path) -> Iterator[tuple[TracePlace, Question] | LeftOut]:
        """Each trace's place and the video that it is about, or else why its line does not fit."""
        released, file = holds_released_traces(path), os.path.abspath(path)
        for number, offset, line in tqdm(placed_lines(path), f"Checking {path.name}", unit="trace", delay=5):
            place = TracePlace(path=file, line=number, offset=offset, digest=xxh3_64_hexdigest(line), released=released)
            try:
                question = self._parse(line, place).question
            except ValueError as error:
                yield LeftOut(BAD_ROW, f"{path}, line {number}", str(error))
            else:
                tags = {"source": str(question.tags["source"])} if "source" in question.tags else {}
                yield (
                    place,
                    Question(question.id, question.video, "", start=question.start, end=question.end, tags=tags),
                )

    def read(self, place: TracePlace) -> Trace:
        line = line_at(place["path"], place["offset"])
        if xxh3_64_hexdigest(line) != place["digest"]:
            raise UserError(f"{place['path']}, line {place['line']}: has changed since training started.")
        return self._parse(line, place)

    def _parse(self, line: bytes, place: TracePlace) -> Trace:
        path = Path(place["path"])
        if place["released"]:
            return parse_released_trace(line, f"{path.stem}/{place['line'] - 1}", released_root(path, self.video_root))
        try:
            trace = Rollout.from_json(line)
        except ValidationError as error:
            raise ValueError(f"not a trace ({describe(error)}). For questions, set `dataset_format`") from error
        if missing := [name for name in (self.protocol.stages if self.protocol else ()) if name not in trace.stages]:
            raise ValueError(f"the trace has no {missing[0]} stage, which the protocol needs")
        if trace.error:
            raise ValueError(f"this rollout failed, so it is no trace ({trace.error})")
        # `video_root` may be meant for the questions of evaluation.
        roots = [root for root in (self.video_root, path.parent) if root]
        trace.move_video(first_existing(*(Path(os.path.abspath(Path(it) / trace.question.video)) for it in roots)))
        trace.question = replace(trace.question, subtitles=None)  # the trace holds the cues that were shown
        for record in trace.stages.values():
            for turn in record.turns:
                turn.token_ids = None  # the teacher's tokenizer need not be the student's
        return trace
