"""A control for reflection: spend the same tokens on more samples of the first stage."""

import random
from collections.abc import Sequence
from dataclasses import replace

from reflect_r1.errors import UserError
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.rollout.engine import Engine
from reflect_r1.rollout.loop import Aids, run_stages
from reflect_r1.video.library import VideoLibrary


def collect_votes(
    whole: Sequence[Rollout], protocol: Protocol, engine: Engine, library: VideoLibrary, aids: Aids
) -> list[Rollout]:
    """Rollouts of the first stage alone. Each of `whole` sets its question's budget, and casts the first vote."""
    alone = protocol.first_stage_alone()
    (name,) = alone.stages
    ballots = [[replace(it, stages={name: it.stages[name]}, token_budget=_written(it))] for it in whole]
    engine.use(replace(engine.sampling, temperature=protocol.vote_temperature or 0.0))
    while unspent := [ballot for ballot in ballots if _affords_another(ballot, engine.sampling.seed)]:
        votes = run_stages([ballot[0].question for ballot in unspent], alone, engine, library, aids=aids)
        for ballot, vote in zip(unspent, votes, strict=True):
            ballot.append(replace(vote, index=len(ballot), token_budget=ballot[0].token_budget))
    return [vote for ballot in ballots for vote in ballot]


def _affords_another(ballot: list[Rollout], seed: int) -> bool:
    """A remainder of a third of a vote buys one a third of the time, so that costs are equal on average."""
    spent = sum(map(_written, ballot))
    if ballot[-1].error or not _written(ballot[-1]):
        return False
    share = random.Random(f"{seed}/{ballot[0].question.id}").random()
    return spent + share * spent / len(ballot) < (ballot[0].token_budget or 0)


def _written(rollout: Rollout) -> int:
    if rollout.usage is None:
        raise UserError("A vote at equal cost needs token counts, and this server reports none.")
    return rollout.usage.written
