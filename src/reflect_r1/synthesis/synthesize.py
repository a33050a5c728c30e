"""Traces for SFT: a teacher runs the rollout loop, and a rule keeps what is worth imitating (Appendix C)."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reflect_r1.files import write_whole
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import StageRecord, write_rollouts
from reflect_r1.protocol.stages import Protocol, Stage
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.rollout.engine import Engine
from reflect_r1.video.library import VideoLibrary

_BATCH = 64


def fault_of(record: StageRecord, stage: Stage, keep_wrong: bool = False) -> str | None:
    """Why a stage should not be imitated, if it should not."""
    if record.ending != "answered":
        return record.ending
    if stage.tools and not record.found_frames:
        return "no_valid_search"
    return None if record.right or record.abstained or keep_wrong else "wrong"


def synthesize(
    questions: Sequence[Question], protocol: Protocol, teacher: Engine, output: Path, keep_wrong: bool = False
) -> dict[str, int]:
    """Write a trace for each question with a stage worth imitating. Returns counts by stage and outcome."""
    counts: Counter[str] = Counter()
    with write_whole(output) as file:
        for rollouts in roll_out_in_batches(questions, protocol, teacher, VideoLibrary(protocol.search), _BATCH):
            for rollout in rollouts:
                rollout.seconds = None  # so that a rerun writes the same file
                for name, record in rollout.stages.items():
                    fault = fault_of(record, protocol.stages[name], keep_wrong)
                    record.imitate = fault is None
                    counts[f"{name}/{fault or 'kept'}"] += 1
                if any(record.imitate for record in rollout.stages.values()):
                    # Relative, so that traces and videos can move together.
                    rollout.move_video(os.path.relpath(rollout.question.video, output.parent))
                    write_rollouts([rollout], file)
    return dict(sorted(counts.items()))
