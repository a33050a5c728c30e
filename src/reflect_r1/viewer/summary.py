"""Figures and training curves, gathered a rollout at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reflect_r1.protocol.records import Rollout

KINDS: dict[str, Callable[[Rollout], bool]] = {
    "right": lambda it: it.final.right,
    "fixed": lambda it: it.fixed,
    "broken": lambda it: it.broken,
    "abstained": lambda it: any(record.abstained for record in it.stages.values()),
    "malformed": lambda it: any(record.ending not in ("answered", "failed") for record in it.stages.values()),
    "failed": lambda it: it.error is not None,
}
_POINTS = 30  # a step has few questions, so neighbours are averaged


@dataclass(frozen=True)
class Chart:
    """`lines` has each stage's points, as shares of the way along `steps` and up from `low` to `high`."""

    title: str
    steps: tuple[int, int]
    low: float
    high: float
    lines: dict[str, list[tuple[float, float]]]


class Summary:
    def __init__(self, rollouts: Iterable[Rollout] = ()) -> None:
        self.count = self.labelled = 0
        self.kinds, self.right = Counter[str](), Counter[str]()
        # By measure, stage and step: a sum and a count.
        self._sums = defaultdict[str, dict[str, dict[int, tuple[float, int]]]](dict)
        for rollout in rollouts:
            self.add(rollout)

    def add(self, rollout: Rollout) -> None:
        self.count += 1
        self.labelled += rollout.question.answer is not None
        self.kinds.update(kind for kind, test in KINDS.items() if test(rollout))
        for name, record in rollout.stages.items():
            self.right[name] += record.right
            if rollout.step is None or rollout.error:
                continue
            measures = {"Accuracy, %": 100 * record.right, "Reward": record.reward, "Searches": len(record.searches)}
            for measure, value in measures.items():
                by_step = self._sums[measure].setdefault(name, {})
                total, count = by_step.get(rollout.step, (0.0, 0))
                by_step[rollout.step] = total + (value or 0), count + 1

    def charts(self) -> list[Chart]:
        return [chart for measure, sums in self._sums.items() if (chart := _chart(measure, sums))]


def _chart(title: str, sums: dict[str, dict[int, tuple[float, int]]]) -> Chart | None:
    steps = sorted({step for by_step in sums.values() for step in by_step})
    if len(steps) < 2:
        return None
    lines: dict[str, list[tuple[float, float]]] = {}
    for name, by_step in sums.items():
        own, width = sorted(by_step), math.ceil(len(steps) / _POINTS)
        runs = (own[start : start + width] for start in range(0, len(own), width))
        lines[name] = [
            (sum(run) / len(run), sum(by_step[it][0] for it in run) / sum(by_step[it][1] for it in run)) for run in runs
        ]
    values = [value for line in lines.values() for _, value in line]
    low, high = math.floor(min(0, *values)), 100 if "%" in title else math.ceil(max(1, *values))
    scaled = {
        name: [((step - steps[0]) / (steps[-1] - steps[0]), (value - low) / (high - low)) for step, value in line]
        for name, line in lines.items()
    }
    return Chart(title, (steps[0], steps[-1]), low, high, scaled)
