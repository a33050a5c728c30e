"""The hard set of Appendix C: questions that a judge cannot answer from four frames."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import rank
from reflect_r1.readers.items import LeftOut, Tally
from reflect_r1.readers.questions import write_questions
from reflect_r1.synthesis.job import Job

JUDGE_PROTOCOL = Path(__file__).parent / "protocols" / "judge.yaml"
_HARD = ("wrong", "abstained")


def select_hard(questions: Sequence[Question], protocol: Protocol, job: Job) -> dict[str, Any]:
    """Write those that the judge missed. One on which it gave no verdict is not known to be hard, and is left out."""
    shown = [replace(it, subtitles=None, subtitle_offset=0.0, tags={}) for it in questions]
    job.run((shown, protocol))
    if rank() > 0:
        return {}
    verdicts, failures = [], Tally()
    for rollout in map(job.rollout, shown):
        verdicts.append(_verdict(rollout))
        if rollout.error:
            failures.add(LeftOut("failed", f"question {rollout.question.id}", rollout.error))
    hard = [question for question, verdict in zip(questions, verdicts, strict=True) if verdict in _HARD]
    outcomes = dict(Counter(verdicts).most_common())
    if not hard:
        raise UserError(f"The judge missed no question: {outcomes}. {failures}".strip())
    failures.warn("--resume asks these again")
    return {"questions": len(questions), "written": write_questions(hard, job.output), "outcomes": outcomes}


def _verdict(rollout: Rollout) -> str:
    record = rollout.final
    if rollout.error or record.ending != "answered":
        return "failed" if rollout.error else str(record.ending)
    if record.answer in (None, ABSTENTION):
        return "abstained" if record.answer else "unparsed"
    return "right" if record.right else "wrong"
