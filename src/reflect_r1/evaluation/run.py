"""Put questions to a model, and keep what it said."""

from collections.abc import Callable, Sequence
from itertools import chain

from reflect_r1.errors import UserError
from reflect_r1.evaluation.run_folder import PREDICTIONS_FILE, RunFolder, by_question
from reflect_r1.files import write_whole
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import pool, rank
from reflect_r1.readers.predictions import Prediction
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.rollout.loop import Aids
from reflect_r1.rollout.reflector import Reflector

_PATIENCE = 32  # questions


def answer_questions(
    questions: Sequence[Question],
    protocol: Protocol,
    load: Callable[[], Reflector],
    run: RunFolder,
    batch_size: int,
    aids: Aids,
) -> tuple[list[Rollout], dict[str, Prediction]]:
    """Answer those that the folder has no answer to, and write all, in order. Ranks share the batches."""
    new: list[Rollout] = []
    reflector = load() if any(pool([bool(run.unfinished(questions))])) else None
    run.begin()
    pool([])  # no rank may write before the first has cleared the folder
    if reflector:
        engine, library = reflector.engine, reflector.library
        for batch in roll_out_in_batches(questions, protocol, engine, library, batch_size, run.unfinished, aids):
            run.add(batch)
            new += batch
            _stop_if_hopeless(new, run)

    attempts = {id: it for earlier in pool([run.earlier]) for id, it in earlier.items()} | by_question(pool(new))
    rollouts = [rollout for question in questions for rollout in attempts[question.id]]
    predictions = {it.id: Prediction.from_rollouts(attempts[it.id], protocol) for it in questions}
    if rank() == 0:
        run.finish(rollouts)
        with write_whole(run.folder / PREDICTIONS_FILE) as file:
            file.writelines(f"{prediction.to_json()}\n" for prediction in predictions.values())
    return rollouts, predictions


def _stop_if_hopeless(new: Sequence[Rollout], run: RunFolder) -> None:
    """A server that refuses every request should not cost a pass over all videos. A missing video costs nothing."""
    if all(it.error for it in chain(new, *run.earlier.values())):
        opened = [it for it in new if it.overview]
        if len(opened) >= _PATIENCE:
            raise UserError(f"The first {len(opened)} questions all failed. The last cause: {opened[-1].error}")
