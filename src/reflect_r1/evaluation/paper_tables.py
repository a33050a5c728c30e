"""The paper's Tables 1 to 5: its rows as published, then the rows of these results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from reflect_r1.evaluation import published
from reflect_r1.evaluation.results import Result
from reflect_r1.evaluation.summary import INTERVALS, Metrics, change, keyframe_cells
from reflect_r1.evaluation.tables import Cell, Number, Row, Table, number

_NOTE = f"Published rows are the paper's, and were not measured here. {INTERVALS}"
_OFFICIAL = "measured, official scorer"
_OFFICIAL_NOTE = f"{_NOTE} Set published rows against the official scorer's, where it has one. † Chosen by the model."
_DURATIONS = ("short", "medium", "long")
_TITLES = {"longvideobench": "LVB", "videomme": "Video-MME"}


def paper_tables(results: Sequence[Result]) -> list[Table]:
    results = [it for it in results if it.metrics["accuracy"] is not None]
    return [
        Table("table1", "Table 1: Long video understanding", _understanding(results), _OFFICIAL_NOTE),
        Table("table2", "Table 2: Temporal search on Haystack-LVBench", _search(results), _OFFICIAL_NOTE),
        Table("table3", "Table 3: Reliability of reflection", _reliability(results), _NOTE),
        Table("table4", "Table 4: Ablations of the training strategy", _ablations(results, published.TABLE_4), _NOTE),
        Table("table5", "Table 5: Ablations of the rewards", _ablations(results, published.TABLE_5), _NOTE),
    ]


def _published(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[Row]:
    def cell(column: str, value: Any) -> Cell:
        tenths = not isinstance(value, str | None) and round(value, 1) == value
        return (
            value
            if isinstance(value, str)
            else number(value, form="+" * ("Δ" in column) + (".1f" if tenths else ".2f"))
        )

    return [
        {"Model": name, "Source": "published", **{it: cell(it, value) for it, value in zip(columns, rest, strict=True)}}
        for name, *rest in rows
    ]


def _by_name(results: Sequence[Result], benchmarks: Sequence[str]) -> dict[str, dict[str, Metrics]]:
    named: dict[str, dict[str, Metrics]] = {}
    for benchmark in benchmarks:
        for result in results:
            if result.benchmark == benchmark:
                named.setdefault(result.name, {})[benchmark] = result.metrics
    return named


def _counts(runs: Iterable[Metrics]) -> Row:
    """So that a run on part of a benchmark cannot pass for a whole one."""
    counts = (f"{it['questions']}" + (f" ({it['failed']} failed)" if it.get("failed") else "") for it in runs)
    return {"Questions": " / ".join(counts)}


def _accuracy(scores: Metrics, key: str = "accuracy", interval: str = "interval") -> Cell:
    return number(scores.get(key), scores.get(interval))


def _frames(metrics: Metrics) -> str | None:
    protocol = metrics["run"].get("protocol")
    if protocol and any(stage["sees_overview"] for stage in protocol["stages"].values()):
        return str(protocol["overview"]["max_frames"])
    return protocol and f"{metrics['cost']['frames_found'] or 0:.3g}"


def _understanding(results: Sequence[Result]) -> list[Row]:
    columns = (*(f"Video-MME {it}" for it in (*_DURATIONS, "overall")), "MLVU M-Avg", "LVB val")

    def cells(runs: Mapping[str, Metrics]) -> Row:
        mme, mlvu, lvb = (runs.get(it, {}) for it in ("videomme", "mlvu", "longvideobench"))
        by_duration = [_accuracy(mme.get("groups", {}).get("duration", {}).get(it, {})) for it in _DURATIONS]
        scores = (*by_duration, _accuracy(mme), _accuracy(mlvu, "m_avg", "m_avg_interval"), _accuracy(lvb))
        return dict(zip(columns, scores, strict=True))

    def values(row: Row) -> list[float | None]:
        return [round(cell.value, 6) if isinstance(cell, Number) else None for cell in row.values()]

    rows = _published(("Frames", *columns), published.TABLE_1)
    for name, runs in _by_name(results, ("videomme", "mlvu", "longvideobench")).items():
        start: Row = {"Model": name, "Source": "measured", "Frames": _frames(next(iter(runs.values())))}
        ours, official = cells(runs), {benchmark: metrics["official"] for benchmark, metrics in runs.items()}
        rows.append(start | ours | _counts(runs.values()))
        if values(cells(official)) != values(ours):
            rows.append(start | {"Source": _OFFICIAL} | cells(official) | _counts(official.values()))
    return rows


def _search(results: Sequence[Result]) -> list[Row]:
    rows = _published(("Frames", *keyframe_cells({}), "QA"), published.TABLE_2)
    for result in (it for it in results if it.benchmark == "haystack"):
        metrics, stages = result.metrics, result.run.get("protocol", {}).get("stages", {})
        row: Row = {"Model": result.name, "Source": "measured", "QA": _accuracy(metrics), **_counts([metrics])}
        if "keyframes" not in metrics:
            rows.append(row)
            continue
        found, official = metrics["keyframes"], metrics["keyframes"]["official"]
        row["Frames"] = f"{found['frames']:.4g}{'†' * any(stage['tools'] for stage in stages.values())}"
        rows += [
            row | keyframe_cells(found),
            row | {"Source": _OFFICIAL} | keyframe_cells(official) | _counts([official]),
        ]
    return rows


def _stage_cells(metrics: Metrics) -> list[Cell]:
    return [number(value, metrics["stage_intervals"][name]) for name, value in metrics["stages"].items()]


def _reliability(results: Sequence[Result]) -> list[Row]:
    benchmarks = list(_TITLES)
    columns = {it: [f"{_TITLES[it]} {part}" for part in ("Init", "Final", "ΔAcc")] for it in benchmarks}
    rows = _published([column for it in benchmarks for column in columns[it]], published.TABLE_3)
    for name, runs in _by_name([it for it in results if "fixed" in it.metrics], benchmarks).items():
        row: Row = {"Model": name, "Source": "measured"}
        for benchmark, metrics in runs.items():
            first, *_, last = _stage_cells(metrics)
            row |= zip(columns[benchmark], (first, last, change(metrics, "+.2f")), strict=True)
        rows.append(row | _counts(runs.values()))
    return rows


def _ablations(results: Sequence[Result], table: Mapping[str | None, Sequence[Any]]) -> list[Row]:
    """The full method is listed on LongVideoBench, and on whatever else an ablation was run on."""
    columns = ("Init (y1)", "Verification (y2)", "Arbitration (y3)")
    rows = _published(
        ("Variant", "Data", *columns), [("Reflect-R1", title, "longvideobench", *it) for title, *it in table.values()]
    )
    staged = [it for it in results if "fixed" in it.metrics and it.variant in table]
    data = {"longvideobench", *(it.data_name for it in staged if it.variant)}
    for result in sorted(staged, key=lambda it: list(table).index(it.variant)):
        first, *middle, last = _stage_cells(result.metrics)
        if result.variant or (middle and result.data_name in data):
            about = {"Model": result.name, "Source": "measured", "Variant": table[result.variant][0]}
            scores = dict(zip(columns, (first, middle[0] if middle else None, last), strict=True))
            rows.append(about | {"Data": result.data_name} | scores | {"ΔAcc": change(result.metrics)})
            rows[-1] |= _counts([result.metrics])
    return rows
