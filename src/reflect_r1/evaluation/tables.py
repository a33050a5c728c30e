"""Metrics as a table."""

from collections.abc import Mapping, Sequence
from typing import Any


def result_rows(runs: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, then a row for each run. The runs must have the same stages."""
    table = [{"run": name, **_cells(metrics)} for name, metrics in runs.items()]
    return [list(table[0]), *(list(row.values()) for row in table)]


def markdown(rows: Sequence[Sequence[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(metrics: Mapping[str, Any]) -> dict[str, str]:
    cells = {name: f"{value:.1f}" for name, value in metrics.get("stages", {"accuracy": metrics["accuracy"]}).items()}
    if "delta_accuracy" in metrics:
        cells["ΔAcc"] = f"{metrics['delta_accuracy']:+.1f}"
    cells |= {name: f"{value:.1f}" for name, value in metrics.get("groups", {}).items()}
    if "m_avg" in metrics:
        cells["M-Avg"] = f"{metrics['m_avg']:.1f}"
    if "search_rate" in metrics:
        cells["searched"] = f"{metrics['search_rate']:.0f}%"
    return cells | {key: str(metrics[key]) for key in ("questions", "unparsed", "failed")}
