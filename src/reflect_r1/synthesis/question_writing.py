"""Multiple-choice questions that a model writes, from captions or from frames."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.answers import fold
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import rank
from reflect_r1.readers.items import Caption, LeftOut, Tally
from reflect_r1.readers.questions import write_questions
from reflect_r1.synthesis.job import Job

WRITER_PROTOCOL = Path(__file__).parent / "protocols" / "writer.yaml"
_OPTIONS = 4
_LINE = re.compile(r"^[\s*#>\d.)-]*(question|right|correct|wrong)(?: answer)?\s*\d?\**\s*:\**[ \t]*(.*)$", re.I | re.M)
_LETTER = re.compile(r"\(?[A-D][.)]\s+")
_NEEDS_THE_SOURCE = re.compile(r"\b(?:the|this) (?:caption|description)\b|\bframe \d|\b\d+\.\ds\b", re.IGNORECASE)


def write_new_questions(
    scenes: Sequence[Caption], protocol: Protocol, job: Job, writer: str, left_out: Tally, whole_video: bool, seed: int
) -> dict[str, Any]:
    """A question about each scene. With `whole_video` it is asked of all the video, and the scene is its `evidence`."""
    asked = [Question(it.id, it.video, it.text, start=it.start, end=it.end) for it in scenes]
    job.run(*(([it for it in asked if _stage(it) == name], protocol.only(name)) for name in ("caption", "frames")))
    if rank() > 0:
        return {}

    rng, questions, seen = random.Random(seed), list[Question](), set[tuple[Any, ...]]()
    letters = _even_places(rng)
    for scene in asked:
        rollout = job.rollout(scene)
        draft = _draft(rollout)
        if isinstance(draft, str):
            left_out.add(LeftOut(draft, scene.id, rollout.error or ""))
            continue
        text, right, *options = draft
        if (key := (scene.video, None if whole_video else scene.start, fold(text))) in seen:
            left_out.add(LeftOut("same_question_again", scene.id))
            continue
        seen.add(key)
        rng.shuffle(options)
        options.insert(place := next(letters), right)
        tags: dict[str, Any] = {"origin": "model-written", "written_by": writer, "written_from": _stage(scene)}
        tags |= {"caption": scene.question} if scene.question else {}
        question = replace(scene, question=text, options=tuple(options), answer=ascii_uppercase[place], tags=tags)
        if whole_video and scene.end is not None:
            question = replace(question, start=0.0, end=None, tags=tags | {"evidence": [[scene.start, scene.end]]})
        questions.append(question)
    if not questions:
        raise UserError(f"The model wrote no question that can be used; its replies are in {job.folder}. {left_out}")
    left_out.warn(str(job.output))
    return {"scenes": len(scenes), "written": write_questions(questions, job.output), "left_out": left_out.counts}


def _stage(scene: Question) -> str:
    return "caption" if scene.question else "frames"


def _even_places(rng: random.Random) -> Iterator[int]:
    """In random order, yet with no place more than one ahead of another."""
    while True:
        yield from rng.sample(range(_OPTIONS), _OPTIONS)


def _draft(rollout: Rollout) -> list[str] | str:
    """The question, its answer and the wrong options, or else why the reply is of no use."""
    if rollout.error or rollout.final.ending != "answered":
        return "failed" if rollout.error else str(rollout.final.ending)
    lines = _LINE.findall(rollout.final.turns[0].text.rpartition("</think>")[2])
    kinds = [kind.lower().replace("correct", "right") for kind, _ in lines]
    texts = [text.strip(" *\r") for _, text in lines]
    if kinds != ["question", "right", *["wrong"] * (_OPTIONS - 1)] or not all(re.search(r"\w", it) for it in texts):
        return "malformed"
    question, *options = texts
    if all(map(_LETTER.match, options)):  # they would travel with the shuffle, and mark the right one
        options = [_LETTER.sub("", it, count=1) for it in options]
    options = [it.removesuffix(".") for it in options]  # as would a full stop on that one alone
    if len(set(map(fold, options))) < _OPTIONS:
        return "repeated_option"
    if _NEEDS_THE_SOURCE.search(question):
        return "refers_to_its_source"
    named = [bool(re.search(rf"(?<!\w){re.escape(fold(it))}(?!\w)", fold(question))) for it in options]
    return "gives_the_answer_away" if named[0] and not any(named[1:]) else [question, *options]
