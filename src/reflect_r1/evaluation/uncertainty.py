"""How far a score could move with other videos. Questions about one video are not independent, so videos are drawn."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import bdtr, ndtri, stdtrit

Marks = Iterable[tuple[str, float]]  # the video and the score of each question
_RESAMPLES = 10_000
_LEVELS = (0.025, 0.975)


def interval(strata: Sequence[Marks], lowest: float = 0.0, resamples: int = _RESAMPLES) -> list[float] | None:
    """The 95% interval, in percent, of the mean of the strata's means. Scores lie between `lowest` and 1.

    A plain percentile bootstrap is too narrow in two cases. Where nearly all scores are equal, half an
    observation at each extreme keeps it open, as Jeffreys' prior does; its size is midway, by ratio, between a
    question and a video. With few videos, it is widened as Student's t is. One video alone gives none.
    """
    rng = np.random.default_rng(0)
    tables = list(map(_by_video, strata))
    videos = sum(map(len, tables))
    if (freedom := videos - len(tables)) < 1:
        return None
    draws = np.zeros(resamples)
    for table in tables:
        # Videos with the same total and size are drawn as one kind, which is far quicker.
        kinds, counts = np.unique(table, axis=0, return_counts=True)
        totals, sizes = (rng.multinomial(len(table), counts / len(table), resamples) @ kinds).T
        low, high = rng.gamma(0.5 / len(tables), np.sqrt(table[:, 1].mean()), (2, resamples))
        draws += (totals + low * lowest + high) / (sizes + low + high) / len(tables)
    mean = np.mean([table[:, 0].sum() / table[:, 1].sum() for table in tables])
    widening = np.sqrt(videos / freedom) * stdtrit(freedom, _LEVELS[1]) / ndtri(_LEVELS[1])
    arms = np.quantile(draws, _LEVELS) - mean
    bounds = mean + widening * np.array([min(arms[0], 0), max(arms[1], 0)])
    return (100 * bounds.clip(lowest, 1)).tolist()


def _by_video(marks: Marks) -> np.ndarray:
    """`(videos, 2)`: the total score, and the number of questions."""
    scores = defaultdict(list)
    for video, score in marks:
        scores[video].append(score)
    return np.array([(sum(it), len(it)) for it in scores.values()], float)


def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value. It takes questions as independent, so where they are not, trust the interval."""
    return min(1.0, 2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5))) if fixed + broken else 1.0
