"""What is read from a seed's results: one row of figures, in percent, for each variant and decoding."""

from pathlib import Path
from typing import Any

from reflect_r1.evaluation.results import read_result
from study.plan import Plan
from study.seed import DECODINGS

Figures = dict[str, Any]
_HEADLINE = ("variant", "seed", "intuition", "verification", "arbitration")


def read_seed(plan: Plan, seed: int, folder: Path) -> list[Figures]:
    runs = [(name, decoding) for name in ("sft", *plan.variants) for decoding in DECODINGS]
    runs += [(name, "greedy") for name in plan.controls]
    return [
        {"variant": name, "seed": seed, "decoding": decoding} | _figures(read_result(folder / decoding / name).metrics)
        for name, decoding in runs
    ]


def headline_rows(rows: list[Figures]) -> list[Figures]:
    return [{key: it[key] for key in _HEADLINE} for it in rows if it["decoding"] == "greedy"]


def _figures(metrics: dict[str, Any]) -> Figures:
    """`arbitration` is the final answer, whatever gave it. What a variant lacks is None."""
    stages, reflection = metrics.get("stages", {}), metrics.get("reflection", {})
    recall = {name: it.get("recall") for name, it in metrics["behaviour"].items()}
    figures = {
        "intuition": stages.get("intuition") if reflection else None,
        "verification": stages.get("verification"),
        "arbitration": metrics["accuracy"],
        "delta": metrics["delta_accuracy"] if reflection else None,
        "copies_wrong": reflection.get("copied", {}).get("when_first_wrong"),
        "broken": 100 * metrics["broken"] / metrics["questions"] if reflection else None,
        "abstains": reflection.get("stages", {}).get("verification", {}).get("abstention_rate"),
        "first_recall": recall.get("intuition"),
        "final_recall": recall.get("arbitration"),
    }
    return {name: None if value is None else round(value, 2) for name, value in figures.items()}
