"""Teachers that follow a script instead of running a model."""

import random
from abc import abstractmethod
from collections.abc import Sequence

from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.frames import time_label
from reflect_r1.protocol.stages import Protocol
from reflect_r1.protocol.turns import write_answer, write_call
from reflect_r1.rollout.engine import Engine, Reply, TurnRequest


class ScriptedTeacher(Engine):
    """Writes turns for the real loop, which runs its searches with the real tool."""

    def __init__(self, protocol: Protocol, seed: int = 0) -> None:
        self.protocol, self.seed = protocol, seed

    @abstractmethod
    def write(self, request: TurnRequest, rng: random.Random) -> str:
        """The next turn. `rng` belongs to this turn alone, so batching changes nothing."""

    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        seeds = (f"{self.seed}/{it.rollout.question.id}/{it.stage}/{len(it.messages)}" for it in requests)
        return [Reply(self.write(request, random.Random(seed))) for request, seed in zip(requests, seeds, strict=True)]


class LabelTeacher(ScriptedTeacher):
    """Teaches the format on any question file: it searches once wherever it may, then gives the labelled answer.

    It cannot see. Two optional tags help it: `query`, what to search for first, and `evidence`, a list of
    `[start, end]` seconds in which the answer is on screen. It abstains where it may if no frame lies in them.
    """

    def write(self, request: TurnRequest, rng: random.Random) -> str:
        rollout, stage = request.rollout, self.protocol.stages[request.stage]
        question, record = rollout.question, rollout.stages[request.stage]
        if stage.tools and not record.turns:
            quoted = [f"The {name} answer is {rollout.stages[name].answer or 'missing'}." for name in stage.quotes]
            thought = " ".join([*quoted, "I will check with a search." if quoted else "I need a closer look."])
            # The first search again would only find the same frames.
            query = None if quoted else question.tags.get("query")
            return write_call(thought, stage.tools[0], {"query": query or question.question})

        frames = question.showing_answer(rollout.evidence([*stage.evidence_from, request.stage]))
        if stage.may_abstain and not frames:
            return write_answer("These frames do not show it.", ABSTENTION)
        answer = question.answer or ""
        source = f"The frame at {time_label(frames[0].time - question.start)}" if frames else "The video"
        if self.protocol.prompts.stages[request.stage].answers_in_words:
            return write_answer(f"{source} shows it.", question.choices.get(answer, answer))
        # Spelled as in the list of options, so that the answer is a copy of something in the thought.
        return write_answer(f"{source} shows it. Answer: {question.spell(answer)}", answer)
