"""The paper's Figures 3 and 5, with a variant's phases end to end and its seeds averaged."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from reflect_r1.evaluation.figures import paper_figures
from reflect_r1.evaluation.results import TrainingLog, find_training_logs
from study.plan import Plan

_COMPARED = ("joint_end_to_end", "full")
_DRAWN = ("/accuracy", "/reward")


def study_figures(plan: Plan, seed_folders: Sequence[Path]) -> dict[str, Figure]:
    logs = {name: mean_log([it / name for it in seed_folders]) for name in _COMPARED if name in plan.variants}
    figures = {"figure3": paper_figures([], logs)["figure3"]} if logs else {}
    return figures | ({"figure5": paper_figures([], {"full": logs["full"]})["figure5"]} if "full" in logs else {})


def mean_log(runs: Sequence[Path]) -> TrainingLog:
    """Each of `runs` holds a variant's phases, logged at every step."""
    seeds = []
    for run in runs:
        phases = find_training_logs([run / it for it in ("warmup", "full_chain") if (run / it).is_dir()]).values()
        seeds.append([entry for phase in phases for entry in phase.steps])
    steps = [
        {"step": step} | {key: fmean(it[key] for it in entries) for key in entries[0] if key.endswith(_DRAWN)}
        for step, entries in enumerate(zip(*seeds, strict=True), 1)
    ]
    return TrainingLog(next(iter(phases)).stages, steps)
