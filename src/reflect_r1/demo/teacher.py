"""The demo's teacher. It knows what each frame shows, and each of the paper's rewards has a habit of its to fix."""

import random

from reflect_r1.demo.world import DURATION
from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Stage
from reflect_r1.protocol.turns import write_answer, write_call
from reflect_r1.rollout.engine import TurnRequest
from reflect_r1.synthesis.teacher import ScriptedTeacher

_FIRST_HALF, _WIDER, _SECOND_HALF = (0, DURATION // 2), (0, 11), (DURATION // 2, DURATION)
# How often it leaves the first half. That depends on no earlier answer, or the script would decide the ablations.
_EXPLORES = 0.3
# When its frames do not show the shape:
_BLUFFS = 0.4  # where it could abstain
_WAVERS = 0.3  # where it has answered before


class DemoTeacher(ScriptedTeacher):
    """Mostly searches the first half of the video, twice. It is right whenever its latest frames show the shape."""

    def write(self, request: TurnRequest, rng: random.Random) -> str:
        rollout, stage = request.rollout, self.protocol.stages[request.stage]
        if stage.tools and not rollout.stages[request.stage].turns:
            return _search(rollout, stage, rng)

        question, shape = rollout.question, rollout.question.tags["shape"]
        shown = {time: (kind, colour) for time, kind, colour in question.tags["shown"]}
        latest = stage.continues if stage.continues and not stage.tools else request.stage
        seen = [shown.get(it.time, ("frame", "empty")) for it in rollout.evidence([*stage.evidence_from, latest])]
        thought = "I see" + ",".join(f" {colour} {kind}" for kind, colour in seen)
        if colour := dict(seen).get(shape):
            letter = next(letter for letter, option in question.choices.items() if option == colour)
            return write_answer(f"{thought}, so {letter}. {colour}", letter)
        return write_answer(f"{thought}, no {shape}", _unseen_answer(rollout, stage, rng))


def _search(rollout: Rollout, stage: Stage, rng: random.Random) -> str:
    shape = rollout.question.tags["shape"]
    thought = " against ".join(str(rollout.stages[name].answer) for name in stage.quotes) or f"Find the {shape}"
    start, end = (_SECOND_HALF if stage.continues else _WIDER) if rng.random() < _EXPLORES else _FIRST_HALF
    return write_call(thought, "seek_video_frames", {"query": shape, "start_time": start, "end_time": end})


def _unseen_answer(rollout: Rollout, stage: Stage, rng: random.Random) -> str:
    guess = rng.choice(list(rollout.question.choices))
    if stage.may_abstain:
        return guess if rng.random() < _BLUFFS else ABSTENTION
    if stage.continues and rng.random() > _WAVERS:
        return rollout.stages[stage.continues].answer or guess
    return guess
