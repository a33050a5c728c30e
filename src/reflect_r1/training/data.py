"""Questions and traces as datasets, checked before training starts."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datasets import Dataset
from pydantic import TypeAdapter
from tqdm import tqdm

from reflect_r1.backbones.base import Backbone
from reflect_r1.errors import UserError, VideoError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.questions import questions_from_rows, read_questions
from reflect_r1.readers.traces import read_traces
from reflect_r1.training.tree_pass import plan_passes
from reflect_r1.video.decode import open_video
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.overview import plan_overview
from reflect_r1.video.store import FrameStore

# Rows hold JSON, because users' tags need not fit one Arrow schema.
_QUESTION = TypeAdapter(Question)
_FAULTS_SHOWN = 10


def question_dataset(source: str | Path | Iterable[dict[str, Any]], video_root: str | None) -> Dataset:
    """From a question file, or from rows with its columns, such as a `datasets.Dataset`."""
    if isinstance(source, str | Path):
        questions = read_questions(source, video_root)
    else:
        rows = ((f"row {number}", row) for number, row in enumerate(source))
        questions = questions_from_rows(rows, "train_dataset", Path(video_root or "."))
    check_videos(questions)
    return Dataset.from_dict({"question": [_QUESTION.dump_json(question).decode() for question in questions]})


def trace_dataset(source: str | Path, video_root: str | None, protocol: Protocol) -> Dataset:
    traces = read_traces(source, protocol, video_root)
    check_videos(trace.question for trace in traces)
    return Dataset.from_dict({"trace": [trace.to_json() for trace in traces]})


def check_videos(questions: Iterable[Question]) -> None:
    """Name the videos that do not open, now and not hours into the run."""
    faults = []
    for video, question in tqdm({it.video: it for it in questions}.items(), "Checking videos", delay=5):
        try:
            with open_video(video):
                pass
        except VideoError as error:
            faults.append(f"question {question.id}: {error}")
    if faults:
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


@dataclass
class TraceCollator:
    """Turns traces into tree passes, as the student would have seen them."""

    protocol: Protocol
    backbone: Backbone
    library: VideoLibrary
    max_tree_tokens: int

    def __call__(self, rows: list[dict[str, str]]) -> dict[str, Any]:
        conversations = []
        for row in rows:
            trace = Rollout.from_json(row["trace"])
            clip = self.library.open(trace.question.video, trace.question.start, trace.question.end)
            trace.overview = plan_overview(clip, self.protocol.overview, self.backbone.tiling)
            for name in self.protocol.stages:
                if trace.stages[name].imitate:
                    conversations.append(self.backbone.labelled_tokens(conversation(self.protocol, trace, name)))
                    self._check_length(sum(map(self.backbone.width, conversations[-1].units)), trace, name)
        return {"passes": plan_passes(conversations, self.backbone, self.max_tree_tokens)}

    def _check_length(self, tokens: int, trace: Rollout, stage: str) -> None:
        if tokens > self.backbone.max_tokens:
            raise UserError(
                f"The {stage} of trace {trace.question.id} takes {tokens} tokens, and the model holds "
                f"{self.backbone.max_tokens}. Lower the protocol's `overview.max_tokens`."
            )
