"""Averages over rollouts, for training logs and evaluation alike."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from reflect_r1.protocol.records import Rollout


def rollout_statistics(rollouts: Iterable[Rollout]) -> dict[str, float]:
    """Means by `<stage>/<name>`. `fixed` and `broken` are shares of all rollouts, from first answer to last."""
    values: defaultdict[str, list[float]] = defaultdict(list)
    for rollout in rollouts:
        values["failed"].append(rollout.error is not None)
        if rollout.error:
            continue
        for name, record in rollout.stages.items():
            values[f"{name}/accuracy"].append(record.right)
            values[f"{name}/abstentions"].append(record.abstained)
            values[f"{name}/searches"].append(len(record.searches))
            values[f"{name}/found_frames"].append(record.found_frames)
            values[f"{name}/well_formed_turns"] += [turn.parsed.well_formed for turn in record.turns]
            for part, reward in record.rewards.items():
                values[f"{name}/rewards/{part}"].append(reward)
            if record.reward is not None:
                values[f"{name}/reward"].append(record.reward)
            if record.advantage is not None:
                values[f"{name}/nonzero_advantages"].append(record.advantage != 0)
        values["fixed"].append(rollout.fixed)
        values["broken"].append(rollout.broken)
    return {key: fmean(items) for key, items in values.items() if items}
