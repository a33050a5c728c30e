"""Traces for SFT: a teacher runs the rollout loop, and a rule keeps what is worth imitating (Appendix C)."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.files import write_whole
from reflect_r1.protocol.imports import import_named
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import write_rollouts
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import rank
from reflect_r1.readers.items import LeftOut, Tally
from reflect_r1.readers.questions import relative_path
from reflect_r1.rollout.engine import Engine
from reflect_r1.rollout.reflector import Reflector
from reflect_r1.synthesis.filtering import PASSING, Rule
from reflect_r1.synthesis.job import IfFinished, Job
from reflect_r1.video.library import VideoLibrary

_SCRIPTED_BATCH = 64
_LABEL_TEACHER = "reflect_r1.synthesis.teacher:LabelTeacher"


def synthesize(
    questions: Sequence[Question], protocol: Protocol, teacher: Engine, output: Path, rule: Rule | None = None
) -> dict[str, Any]:
    """`write_traces` in one go, for a teacher that is too quick to need resuming. It replaces `output`."""
    reflector = Reflector(protocol, teacher, VideoLibrary(protocol.search))
    with TemporaryDirectory() as folder:
        job = Job(output, {}, lambda: reflector, _SCRIPTED_BATCH, "overwrite", Path(folder))
        return write_traces(questions, protocol, job, rule or Rule())


def scripted_job(output: Path, protocol: Protocol, teacher: str | None, seed: int, if_finished: IfFinished) -> Job:
    """`teacher` is the import path of a `ScriptedTeacher`."""
    name = teacher or _LABEL_TEACHER
    reflector = Reflector(protocol, import_named(name)(protocol, seed), VideoLibrary(protocol.search))
    return Job(output, {"teacher": name, "seed": seed}, lambda: reflector, _SCRIPTED_BATCH, if_finished)


def write_traces(questions: Sequence[Question], protocol: Protocol, job: Job, rule: Rule) -> dict[str, Any]:
    """Write a trace for each question with a stage that is kept. The first rank returns what became of each stage."""
    if protocol.vote_temperature:
        raise UserError("A protocol with `vote_temperature` is for evaluate.py, and gives no traces.")
    for question in questions:
        _ = question.evidence_spans  # a bad one is named before the teacher is paid
    questions = sorted(questions, key=lambda question: (question.video, question.start))
    job.run((questions, protocol))
    if rank() > 0:
        return {}

    failures, verdicts = Tally(), {name: list[str]() for name in protocol.stages}
    for rollout in map(job.rollout, tqdm(questions, "Filtering", delay=2)):
        if rollout.error:
            failures.add(LeftOut("failed", f"question {rollout.question.id}", rollout.error))
        for name, of_stage in verdicts.items():
            of_stage.append("failed" if rollout.error else rule.verdict(rollout, name, protocol))
    kept = rule.choose(verdicts)
    places = sorted(set().union(*kept.values()))
    outcomes = {name: dict(Counter(of_stage).most_common()) for name, of_stage in verdicts.items()}
    passed = sum(it in PASSING for of_stage in verdicts.values() for it in of_stage)
    if not places:
        hint = " To keep stages in unequal shares, pass --balance false." if passed else ""
        raise UserError(f"No trace passed the filter in every stage: {outcomes}.{hint} {failures}".strip())
    failures.warn("--resume asks these again")

    with write_whole(job.output) as file:
        for place in tqdm(places, "Writing", delay=2):
            trace = job.rollout(questions[place])
            for name, record in trace.stages.items():
                record.imitate = place in kept[name]
            # Relative, so that traces and videos can move together.
            trace.move_video(relative_path(os.path.abspath(trace.question.video), os.path.abspath(job.output.parent)))
            write_rollouts([trace], file)
    return {
        "questions": len(questions),
        "failed": failures.reasons["failed"],
        "passed_percent": round(100 * passed / (len(questions) * len(verdicts)), 1),
        "traces": len(places),
        "outcomes": outcomes,
        "kept": {name: dict(Counter(verdicts[name][it] for it in sorted(kept[name]))) for name in kept},
    }
