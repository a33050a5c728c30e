"""The trace file: rollouts to imitate. Frames are named by time, and the file holds no pixels."""

import os
from dataclasses import replace
from pathlib import Path

from reflect_r1.errors import UserError
from reflect_r1.protocol.records import Rollout, numbered_rollouts
from reflect_r1.protocol.stages import Protocol


def read_traces(path: str | Path, protocol: Protocol, video_root: str | Path | None = None) -> list[Rollout]:
    traces = []
    for number, trace in numbered_rollouts(path):
        if missing := [name for name in protocol.stages if name not in trace.stages]:
            raise UserError(f"{path}, line {number}: the trace has no {missing[0]} stage, which the protocol needs.")
        if trace.error:
            raise UserError(f"{path}, line {number}: this rollout failed, so it is no trace ({trace.error})")
        trace.move_video(os.path.abspath(Path(video_root or Path(path).parent) / trace.question.video))
        trace.question = replace(trace.question, subtitles=None)  # the trace holds the cues that were shown
        for record in trace.stages.values():
            for turn in record.turns:
                turn.token_ids = None  # the teacher's tokenizer need not be the student's
        traces.append(trace)
    if not traces:
        raise UserError(f"{path}: has no traces.")
    return traces
