"""Everything in some files of questions or traces, with every bad row and not just the first."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reflect_r1.errors import UserError
from reflect_r1.files import line_at, write_whole
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import format_named
from reflect_r1.readers.items import BAD_ROW, Caption, LeftOut
from reflect_r1.readers.questions import write_questions
from reflect_r1.readers.sources import Source, open_source
from reflect_r1.readers.traces import TracePlace, TraceReader, holds_traces


@dataclass
class Inventory:
    """`traces` say only which stretch of video each is about. `left_out` are sound rows that are no questions."""

    questions: list[Question] = field(default_factory=list)
    traces: list[Question] = field(default_factory=list)
    places: dict[int, TracePlace] = field(default_factory=dict)  # by the identity of each of `traces`
    faults: list[LeftOut] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    sources: Counter[str] = field(default_factory=Counter)

    def add_questions(self, source: Source, label: str) -> None:
        for item in source.items():
            if isinstance(item, Caption):
                self.left_out["caption_only"] += 1
            elif isinstance(item, LeftOut) and item.reason == BAD_ROW:
                self.faults.append(item)
            elif isinstance(item, LeftOut):
                self.left_out[item.reason] += 1
            elif fault := source.fault_of(item):
                self.faults.append(LeftOut(fault, f"question {item.id}"))
            else:
                self.questions.append(item)
                self.sources[str(item.tags.get("source") or label)] += 1

    def add_traces(self, path: Path, video_root: str | None) -> None:
        for item in TraceReader(None, video_root).scan(path):
            if isinstance(item, LeftOut):
                self.faults.append(item)
            else:
                place, trace = item
                self.traces.append(trace)
                self.places[id(trace)] = place
                self.sources[trace.tags.get("source") or path.stem] += 1

    def check_writable(self, output: Path) -> None:
        if len({it.id for it in self.questions}) < len(self.questions) or (self.traces and self.questions):
            raise UserError("--output cannot join these files: they have ids in common, or are of two kinds.")
        if {Path(it["path"]).parent for it in self.places.values()} - {Path(os.path.abspath(output.parent))}:
            raise UserError(f"{output}: traces are copied as they are, so it must be in their folder.")

    def write(self, chosen: Sequence[Question], output: Path) -> int:
        if not self.traces:
            return write_questions(chosen, output)
        with write_whole(output) as file:
            for place in (self.places[id(it)] for it in chosen):
                file.buffer.write(line_at(place["path"], place["offset"]) + b"\n")
        return len(chosen)


def take_inventory(names: Sequence[str], format: str, video_root: str | None) -> Inventory:
    held = Inventory()
    for name in names:
        if Path(name).is_file() and holds_traces(Path(name)):
            held.add_traces(Path(name), video_root)
        else:
            held.add_questions(open_source(format_named(format), name, video_root), Path(name).stem)
    if not (held.questions or held.traces or held.faults):
        raise UserError(f"{', '.join(names)}: has no questions.")
    return held
