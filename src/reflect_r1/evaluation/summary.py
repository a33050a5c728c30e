"""Tables of results on any questions. `runs` gives the metrics of each by its name."""

from collections.abc import Mapping
from typing import Any

from reflect_r1.evaluation.tables import Row, Table, number

Metrics = Mapping[str, Any]
Runs = Mapping[str, Metrics]
INTERVALS = "In parentheses: 95% intervals, from resampling videos."


def summary_tables(runs: Runs) -> list[Table]:
    tables = (accuracy_table, _groups_table, _keyframes_table, _reflection_table, _outcomes_table)
    return [table for make in (*tables, _behaviour_table, _cost_table, _early_exit_table) if (table := make(runs)).rows]


def accuracy_table(runs: Runs) -> Table:
    names = {name: list(metrics.get("stages", ())) for name, metrics in runs.items()}
    # Runs with other stages share the table, by their first and last answers.
    alike = len({tuple(it) for it in names.values()}) == 1

    def row(name: str, metrics: Metrics) -> Row:
        stages, official = names[name], metrics.get("official", {})
        shown = dict(zip(stages[:-1], stages, strict=False)) if alike else {"first": stages[0]} if stages[1:] else {}
        cells: Row = {"run": name, **({} if alike else {"first": None})}
        cells |= {column: number(metrics["stages"][stage]) for column, stage in shown.items()}
        final = stages[-1] if alike and stages[1:] else "accuracy"
        return cells | {
            final: number(metrics["accuracy"], metrics.get("interval")),
            "ΔAcc": change(metrics),
            "M-Avg": number(metrics.get("m_avg"), metrics.get("m_avg_interval")),
            "official": number(official.get("m_avg", official.get("accuracy"))),
            "searched %": number(metrics.get("search_rate"), form=".0f"),
            **{key: metrics[key] for key in ("questions", "unparsed", "failed")},
            "abstained": metrics["abstained"] or None,
        }

    scored = {it["run"]["benchmark"]: it["official"]["rule"] for it in runs.values() if "official" in it}
    rules = [f"Official, for {benchmark}: {rule}." for benchmark, rule in scored.items()]
    return Table("accuracy", "Accuracy", [row(*it) for it in runs.items()], " ".join([INTERVALS, *rules]))


def change(metrics: Metrics, form: str = "+.1f") -> Any:
    return number(metrics["delta_accuracy"], metrics.get("delta_interval"), form) if "fixed" in metrics else None


def _groups_table(runs: Runs) -> Table:
    rows: list[Row] = [
        {
            "run": name if len(runs) > 1 else None,
            "tag": tag,
            "group": key,
            "accuracy": number(group["accuracy"], group["interval"]),
            "official": number(metrics["official"]["groups"][tag][key]["accuracy"]) if "official" in metrics else None,
            "questions": group["questions"],
        }
        for name, metrics in runs.items()
        for tag, groups in metrics.get("groups", {}).items()
        for key, group in groups.items()
    ]
    return Table("groups", "By group", rows)


def keyframe_cells(scores: Metrics) -> Row:
    return {
        f"{kind.capitalize()} {short}": number(part.get(key), part.get(f"{key}_interval"))
        for kind in ("temporal", "visual")
        for part in [scores.get(kind, {})]
        for key, short in (("precision", "P"), ("recall", "R"), ("f1", "F1"))
    }


def _keyframes_table(runs: Runs) -> Table:
    rows, note = list[Row](), ""
    for name, found in ((name, it["keyframes"]) for name, it in runs.items() if "keyframes" in it):
        counts = {"no frames": found["without_frames"], "unreadable": found["unreadable"]}
        rows.append(
            {"run": name, "scorer": "ours", **keyframe_cells(found), "frames": number(found["frames"]), **counts}
        )
        rows.append({"run": name, "scorer": "official", **keyframe_cells(found["official"])})
        note = f"Official: {found['official']['rule']}."
    return Table("keyframes", "Frames found", rows, note)


def _reflection_table(runs: Runs) -> Table:
    def row(name: str, metrics: Metrics) -> Row:
        copied, stages = metrics["reflection"]["copied"], list(metrics["reflection"]["stages"].values())
        second = stages[1] if stages[2:] else {}
        return {
            "run": name,
            **{key: metrics[key] for key in ("fixed", "broken")},
            "McNemar p": number(metrics["mcnemar_p"], form=".2g"),
            "copies y1 %": number(copied["all"]),
            "if y1 wrong": number(copied["when_first_wrong"]),
            "if y2 differs": number(copied["when_contradicted"]),
            "y2 abstains %": number(second.get("abstention_rate")),
            "y2 right otherwise": number(second.get("accuracy_when_not_abstaining")),
        }

    return Table("reflection", "Reflection", [row(name, it) for name, it in runs.items() if "reflection" in it])


def _outcomes_table(runs: Runs) -> Table:
    rows: list[Row] = [
        {"run": name if len(runs) > 1 else None, "pattern": pattern.replace("_", " "), "stages": marks, "questions": n}
        for name, metrics in runs.items()
        for pattern, counts in metrics.get("reflection", {}).get("outcomes", {}).items()
        for marks, n in counts.items()
    ]
    return Table("outcomes", "What became of the first answer", rows)


def _early_exit_table(runs: Runs) -> Table:
    rows: list[Row] = [
        {
            "run": name,
            "exits %": number(it["exit_rate"]),
            "accuracy": number(it["accuracy"], it["interval"]),
            "against all stages": number(it["delta_accuracy"], it["delta_interval"], "+.1f"),
            **{kind.replace("_", " "): number(cost) for kind, cost in metrics.get("early_exit_cost", {}).items()},
        }
        for name, metrics in runs.items()
        if (it := metrics.get("early_exit"))
    ]
    return Table("early_exit", "If it stopped where the first two stages agree", rows)


def behaviour_cells(of_stage: Metrics) -> Row:
    columns = {"well-formed turns": "well_formed_turns", "search recall": "recall"}
    return {column: number(of_stage.get(key), of_stage.get(f"{key}_interval")) for column, key in columns.items()}


def _behaviour_table(runs: Runs) -> Table:
    rows: list[Row] = [
        {"run": name if len(runs) > 1 else None, "stage": stage, **behaviour_cells(of_stage)}
        for name, metrics in runs.items()
        for stage, of_stage in metrics.get("behaviour", {}).items()
        if of_stage
    ]
    return Table("behaviour", "Format and search", rows)


def _cost_table(runs: Runs) -> Table:
    rows: list[Row] = [
        {"run": name, **{key.replace("_", " "): number(value) for key, value in metrics["cost"].items()}}
        for name, metrics in runs.items()
        if "cost" in metrics
    ]
    return Table("cost", "Cost of a question", rows)
