"""Put questions to a model, and keep what it said."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflect_r1.evaluation.metrics import score_predictions
from reflect_r1.files import write_whole
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import write_rollouts
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.statistics import rollout_statistics
from reflect_r1.ranks import gather, rank
from reflect_r1.readers.formats import Format
from reflect_r1.readers.predictions import Prediction
from reflect_r1.rollout.loop import roll_out_in_batches
from reflect_r1.rollout.reflector import Reflector


def evaluate_model(
    reflector: Reflector, questions: Sequence[Question], output_dir: Path, batch_size: int, benchmark: Format
) -> dict[str, Any]:
    """Write the rollouts and predictions of one run, and return its metrics. Ranks share the batches."""
    protocol, batches = reflector.protocol, []
    so_far = output_dir / f"rollouts.rank{rank()}.partial"  # something to look at if the run dies
    output_dir.mkdir(parents=True, exist_ok=True)
    with open(so_far, "w", encoding="utf-8") as progress:
        for batch in roll_out_in_batches(questions, protocol, reflector.engine, reflector.library, batch_size):
            for rollout in batch:
                score_rollout(rollout, protocol)
            write_rollouts(batch, progress)
            batches.append(batch)

    rollouts = [rollout for batch in gather(batches) for rollout in batch]
    predictions = {rollout.question.id: Prediction.from_rollout(rollout) for rollout in rollouts}
    if rank() == 0:
        with write_whole(output_dir / "rollouts.jsonl") as file:
            write_rollouts(rollouts, file)
        with write_whole(output_dir / "predictions.jsonl") as file:
            file.writelines(f"{predictions[question.id].to_json()}\n" for question in questions)
    so_far.unlink()

    searched = sum(any(record.found_frames for record in rollout.stages.values()) for rollout in rollouts)
    return score_predictions(questions, predictions, protocol, benchmark) | {
        "search_rate": 100 * searched / len(questions),
        "rollout_statistics": rollout_statistics(rollouts),
    }
