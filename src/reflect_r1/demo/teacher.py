"""The demo's teacher. It knows what each frame shows, and it has bad habits for reinforcement learning to fix."""

import random

from reflect_r1.demo.world import DURATION
from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.turns import write_answer, write_call
from reflect_r1.rollout.engine import TurnRequest
from reflect_r1.synthesis.teacher import ScriptedTeacher

# How often it searches the first half again after a search has missed.
_STUBBORNNESS = 0.6
_HALF = DURATION // 2


class DemoTeacher(ScriptedTeacher):
    """Searches the first half of the video, sometimes the second if that missed, and answers from its frames."""

    def write(self, request: TurnRequest, rng: random.Random) -> str:
        rollout, stage = request.rollout, self.protocol.stages[request.stage]
        if stage.tools and not rollout.stages[request.stage].turns:
            return self._search(rollout, stage.quotes, rng)

        question, shape = rollout.question, rollout.question.tags["shape"]
        shown = {time: (kind, colour) for time, kind, colour in question.tags["shown"]}
        frames = rollout.evidence([*stage.evidence_from, request.stage])
        seen = [shown.get(frame.time, ("frame", "empty")) for frame in frames]
        thought = "I see" + ",".join(f" {colour} {kind}" for kind, colour in seen)
        if colour := dict(seen).get(shape):
            letter = next(letter for letter, option in question.choices.items() if option == colour)
            return write_answer(f"{thought}, so {letter}. {colour}", letter)
        thought += f", no {shape}"
        if stage.may_abstain:
            return write_answer(thought, ABSTENTION)
        first_answer = rollout.stages[stage.continues].answer if stage.continues else None
        return write_answer(thought, first_answer or rng.choice(list(question.choices)))

    def _search(self, rollout: Rollout, quotes: tuple[str, ...], rng: random.Random) -> str:
        shape = rollout.question.tags["shape"]
        thought, start = f"Find the {shape}", 0
        if quotes:
            earlier = [rollout.stages[name] for name in quotes]
            thought = " against ".join(str(record.answer) for record in earlier)
            if earlier[-1].abstained and rng.random() > _STUBBORNNESS:
                start = _HALF
        arguments = {"query": shape, "start_time": start, "end_time": start + _HALF}
        return write_call(thought, "seek_video_frames", arguments)
