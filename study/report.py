"""The study's tables, from the figures of its seeds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reflect_r1.evaluation.tables import Number, Row, Table
from study.claims import CLAIMS, TARGETS, Claim, by_seed, over_seeds
from study.measures import Figures
from study.seed import DECODINGS

_NAMES = {
    "intuition": "intuition",
    "verification": "verification",
    "arbitration": "final",
    "delta": "ΔAcc",
    "copies_wrong": "copies if wrong",
    "broken": "broken",
    "abstains": "abstains",
    "first_recall": "first recall",
    "final_recall": "final recall",
}
_RANGES = {"intuition": (0, 100), "arbitration": (0, 100), "delta": (-100, 100)}  # of those shown with an interval


def study_tables(rows: Sequence[Figures]) -> list[Table]:
    verdicts = [_verdicts("Our target", TARGETS, rows), _verdicts("The paper's claims", CLAIMS, rows)]
    return [*verdicts, *(_variants(rows, decoding) for decoding in DECODINGS)]


def _verdicts(title: str, claims: Sequence[Claim], rows: Sequence[Figures]) -> Table:
    def row(claim: Claim) -> Row:
        runs = " - ".join(filter(None, (claim.variant, claim.against)))
        test = f"{_NAMES[claim.measure]}: {runs}, {'under' if claim.below else 'over'} {claim.bound:g}"
        estimates = {decoding: claim.estimate(rows, decoding) for decoding in DECODINGS}
        cells = {decoding: it and f"{it}: {claim.verdict(it)}" for decoding, it in estimates.items()}
        return {"claim": claim.name, "test": test, **cells}

    return Table(title, title, list(map(row, claims)))


def _variants(rows: Sequence[Figures], decoding: str) -> Table:
    def row(variant: str) -> Row:
        cells: Row = {"variant": variant}
        for measure, column in _NAMES.items():
            values = list(by_seed(rows, variant, decoding, measure).values())
            mean = over_seeds(values, "+.1f" if measure == "delta" else ".1f")
            cells[column] = mean and replace(mean, interval=_shown_interval(measure, mean))
        return cells

    variants = dict.fromkeys(it["variant"] for it in rows if it["decoding"] == decoding)
    return Table(decoding, f"Every variant, {decoding}", list(map(row, variants)))


def _shown_interval(measure: str, mean: Number) -> list[float] | None:
    return np.clip(mean.interval, *_RANGES[measure]).tolist() if mean.interval and measure in _RANGES else None
