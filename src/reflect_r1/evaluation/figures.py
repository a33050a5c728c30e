"""The paper's Figures 2, 3 and 5, from results and training logs."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reflect_r1.evaluation.results import Result, TrainingLog

_PANEL = (4.6, 3.4)  # inches
_COLOURS = {"first": "#0072b2", "middle": "#e69f00", "last": "#009e73"}


def paper_figures(results: Sequence[Result], logs: Mapping[str, TrainingLog]) -> dict[str, Figure]:
    """By file name, those for which there is data."""
    figures = {}
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        if staged := [it for it in results if "fixed" in it.metrics]:
            figures["figure2"] = _first_and_final(staged)
        if logs:
            figures |= {"figure3": _coupling(logs), "figure5": _dynamics(logs)}
    return figures


def _grid(panels: int, columns: int, **options: Any) -> tuple[Figure, list[Any]]:
    columns = min(panels, columns)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(_PANEL[0] * columns, _PANEL[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[panels:]:
        spare.remove()
    return figure, axes[:panels]


def _first_and_final(results: Sequence[Result]) -> Figure:
    """Figure 2: accuracy before and after reflection, with a panel for each benchmark."""
    panels = {it.data_name: [other for other in results if other.data_name == it.data_name] for it in results}
    figure = Figure(figsize=(9, 1.2 * len(panels) + 0.65 * len(results)), layout="constrained")
    heights = [len(members) for members in panels.values()]
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, members) in zip(grid.flat, panels.items(), strict=True):
        for place, metrics in enumerate(it.metrics for it in members):
            first, *_, last = metrics["stages"]
            for shift, role, stage in ((-0.2, "first", first), (0.2, "last", last)):
                value, bounds = metrics["stages"][stage], metrics["stage_intervals"][stage]
                arms = bounds and np.abs(np.array(bounds)[:, None] - value)
                label = f"{role} answer" if place == 0 else None
                axes.barh(place + shift, value, 0.38, xerr=arms, color=_COLOURS[role], label=label)
            axes.text(101, place, f"Δ {metrics['delta_accuracy']:+.1f}", va="center")
        axes.set_yticks(range(len(members)), [textwrap.fill(it.name, 36) for it in members])
        axes.set(xlim=(0, 100), xlabel="Accuracy (%), with 95% intervals", title=title)
        axes.invert_yaxis()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def _coupling(logs: Mapping[str, TrainingLog]) -> Figure:
    """Figure 3: whether the last stage draws ahead of the first, with a panel for each run."""
    figure, panels = _grid(len(logs), 3, sharey=True)
    for axes, (name, log) in zip(panels, logs.items(), strict=True):
        _curves(axes, name, log, "accuracy", "Accuracy (%)", scale=100, ends_only=True)
    return figure


def _dynamics(logs: Mapping[str, TrainingLog]) -> Figure:
    """Figure 5: every stage's accuracy and reward, with a row for each run."""
    figure, panels = _grid(3 * len(logs), 3)
    for row, (name, log) in enumerate(logs.items()):
        _curves(panels[3 * row], name, log, "accuracy", "Accuracy (%)", scale=100)
        _curves(panels[3 * row + 1], name, log, "rewards/accuracy", "Accuracy reward")
        _curves(panels[3 * row + 2], name, log, "reward", "Reward")
    return figure


def _curves(
    axes: Any, title: str, log: TrainingLog, key: str, label: str, scale: float = 1, ends_only: bool = False
) -> None:
    stages, steps = log.stages, [entry["step"] for entry in log.steps]
    window = np.ones(2 * (len(steps) // 20) + 1)
    for stage in stages:
        role = "first" if stage == stages[0] else "last" if stage == stages[-1] else "middle"
        if role == "middle" and ends_only:
            continue
        values = scale * np.array([entry[f"{stage}/{key}"] for entry in log.steps], float)
        smooth = np.convolve(values, window, "same") / np.convolve(np.ones_like(values), window, "same")
        axes.plot(steps, values, color=_COLOURS[role], alpha=0.25, linewidth=0.8)
        axes.plot(steps, smooth, color=_COLOURS[role], label=stage, marker="." if len(steps) < 20 else None)
    axes.set(xlabel="Step", ylabel=label)
    axes.set_title(textwrap.fill(title, 48), fontsize="medium")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, fontsize="small")
