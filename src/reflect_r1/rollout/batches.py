"""Many questions, in batches that keep each video's together, shared among ranks."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from tqdm import tqdm

from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import my_share, rank
from reflect_r1.rollout.engine import Engine
from reflect_r1.rollout.loop import UNAIDED, Aids, run_stages
from reflect_r1.rollout.voting import collect_votes
from reflect_r1.video.library import VideoLibrary

Batch = Sequence[Question]


def roll_out_in_batches(
    questions: Sequence[Question],
    protocol: Protocol,
    engine: Engine,
    library: VideoLibrary,
    batch_size: int,
    unfinished: Callable[[Batch], Batch] = lambda batch: batch,
    aids: Aids = UNAIDED,
) -> Iterator[list[Rollout]]:
    """Scored rollouts for each of this rank's batches, or for the part of it that is `unfinished`.

    The weights must not change meanwhile.
    """
    planned = [batch for share in my_share(plan_batches(questions, batch_size)) for batch in share]
    batches = [left for batch in planned if (left := unfinished(batch))]
    total, sampling = sum(map(len, planned)), engine.sampling
    done = total - sum(map(len, batches))
    try:
        with tqdm(desc="Answering", unit="question", total=total, initial=done, disable=rank() > 0) as progress:
            decoded = library.store.reading_ahead(
                [it.video for it in batch if protocol.uses_video] for batch in batches
            )
            for (batch, following), _ in zip(pairwise([*batches, []]), decoded, strict=True):
                # Seeded by the batch, so that neither resuming nor the number of ranks changes what is sampled.
                engine.use(replace(sampling, seed=random.Random(f"{sampling.seed}/{batch[0].id}").getrandbits(31)))
                rollouts = _answer(batch, protocol, engine, library, aids)
                engine.forget(keep_overview=bool(following) and following[0].video == batch[0].video)
                progress.update(len(batch))
                yield rollouts
    finally:
        engine.forget()
        engine.use(sampling)


def plan_batches(questions: Sequence[Question], batch_size: int) -> list[list[Batch]]:
    """Shares that ranks can take: one batch of several whole videos, or all the batches of one video."""
    packed: list[list[Question]] = []
    ordered = sorted(questions, key=lambda question: (question.video, question.start))
    for _, group in groupby(ordered, lambda question: question.video):
        together = list(group)
        if packed and len(packed[-1]) + len(together) <= batch_size:
            packed[-1] += together
        else:
            packed.append(together)

    def split(share: Batch) -> list[Batch]:
        parts = math.ceil(len(share) / batch_size)
        return [share[len(share) * part // parts : len(share) * (part + 1) // parts] for part in range(parts)]

    return list(map(split, packed))


def _answer(batch: Batch, protocol: Protocol, engine: Engine, library: VideoLibrary, aids: Aids) -> list[Rollout]:
    started = time.monotonic()
    rollouts = run_stages(batch, protocol, engine, library, aids=aids)
    if protocol.vote_temperature:  # its time is mostly that of setting the budget, so none is given
        rollouts, protocol = collect_votes(rollouts, protocol, engine, library, aids), protocol.first_stage_alone()
    seconds = None if protocol.vote_temperature else (time.monotonic() - started) / len(batch)
    for rollout in rollouts:
        rollout.seconds = seconds
        score_rollout(rollout, protocol)
    return rollouts
