"""The paper's Figure 8: where questions come from, and how long their videos are."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

_COLOUR = "#0072b2"
_MOST_SOURCES = 12


def sources_and_durations(sources: Mapping[str, int], seconds: Sequence[float]) -> Figure:
    """`sources` has the largest first."""
    names, counts = [name[:40] for name in sources], list(sources.values())
    if len(names) > _MOST_SOURCES:
        last = _MOST_SOURCES - 1
        names[last:], counts[last:] = [f"{len(names) - last} others"], [sum(counts[last:])]
    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(10, 3.6), layout="constrained")
        left, right = figure.subplots(1, 2)
        bars = left.barh(range(len(names)), counts, tick_label=names, color=_COLOUR)
        left.bar_label(bars, [f"{count / sum(counts):.1%}" for count in counts], padding=3)
        left.invert_yaxis()
        left.margins(x=0.15)
        left.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        left.set(title="Sources", xlabel="questions")

        right.set(title="Durations" if seconds else "No video could be read", xlabel="seconds", ylabel="questions")
        if seconds:
            right.hist(seconds, np.geomspace(min(seconds) / 1.3, max(seconds) * 1.3, 30).tolist(), color=_COLOUR)
            right.axvline(fmean(seconds), color="black", linestyle="--", label=f"mean {fmean(seconds):,.0f} s")
            right.set_xscale("log")
            right.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            right.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            right.xaxis.set_minor_formatter(NullFormatter())
            right.yaxis.set_major_locator(MaxNLocator(integer=True))
            right.legend(frameon=False)
    return figure
