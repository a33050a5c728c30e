"""Each claim as a difference between two runs of the same seed, and the rule that gives its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from reflect_r1.evaluation.tables import Number
from study.measures import Figures

_PAPERS_GAIN = 2.8  # its ΔAcc on LongVideoBench


@dataclass(frozen=True)
class Claim:
    """That `measure` in `variant`, less the same in `against`, is above `bound`, or else `below` it."""

    name: str
    measure: str
    variant: str
    against: str | None = None
    bound: float = 0.0
    below: bool = False

    def estimate(self, rows: Sequence[Figures], decoding: str) -> Number | None:
        own = by_seed(rows, self.variant, decoding, self.measure)
        other = by_seed(rows, self.against, decoding, self.measure) if self.against else dict.fromkeys(own, 0.0)
        return over_seeds([value - other[seed] for seed, value in own.items() if seed in other], "+.1f")

    def verdict(self, estimate: Number) -> str:
        if not estimate.interval:
            return "too few seeds"
        margins = [self.bound - it if self.below else it - self.bound for it in estimate.interval]
        return "supported" if min(margins) > 0 else "contradicted" if max(margins) < 0 else "not supported"


CLAIMS = (
    Claim("Closed-loop reflection does not help", "delta", "closed_loop", bound=_PAPERS_GAIN, below=True),
    Claim("Evidence does", "delta", "full", "closed_loop"),
    Claim("Joint training makes arbitration copy", "copies_wrong", "joint_end_to_end", "full"),
    Claim("Warm-up matters", "arbitration", "full", "joint_end_to_end"),
    Claim("Verification matters", "arbitration", "full", "no_verification"),
    Claim("Decoupled advantages matter", "arbitration", "full", "no_advantage_decoupling"),
    Claim("The abstention reward matters", "arbitration", "full", "no_abstention_incentive"),
    Claim("The anti-corruption penalty matters", "arbitration", "full", "no_anti_corruption_penalty"),
    Claim("RL improves the first search", "first_recall", "full", "sft"),
    Claim("RL improves both searches together", "final_recall", "full", "sft"),
)
TARGETS = (
    Claim("SD-GRPO beats SFT", "arbitration", "full", "sft"),
    Claim("Its ΔAcc is twice the paper's", "delta", "full", bound=2 * _PAPERS_GAIN),
    Claim("Its ΔAcc is above SFT's", "delta", "full", "sft"),
    Claim("Its intuition is no worse", "intuition", "full", "sft", bound=-1.0),
)


def by_seed(rows: Sequence[Figures], variant: str, decoding: str, measure: str) -> dict[int, float]:
    own = (it for it in rows if (it["variant"], it["decoding"]) == (variant, decoding))
    return {it["seed"]: it[measure] for it in own if it[measure] is not None}


def over_seeds(values: Sequence[float], form: str = ".1f") -> Number | None:
    """The mean, with Student's 95% interval."""
    if len(values) < 2:
        return Number(values[0], form=form) if values else None
    mean, arm = np.mean(values), stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(len(values))
    return Number(float(mean), (float(mean - arm), float(mean + arm)), form)
