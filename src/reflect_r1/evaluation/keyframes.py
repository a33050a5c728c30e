"""Table 2: how near, in time and in looks, the frames that a model found are to those that people marked."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from reflect_r1.errors import VideoError
from reflect_r1.evaluation.reflection import percent
from reflect_r1.evaluation.ssim import Picture
from reflect_r1.evaluation.uncertainty import interval
from reflect_r1.readers.format import Answered
from reflect_r1.video.numbered import frame_rate, numbered_frames

logger = logging.getLogger(__name__)

_NEAR = 5.0  # seconds, inclusive
_OFFICIAL_RULE = "skips questions with no frames or no video, and its SSIM has its axes swapped"
Pair = tuple[float, float]  # precision, recall


@dataclass
class _Scores:
    """Of one question. Where there is none, we count 0 and the official scorer skips it."""

    unreadable: bool = False
    temporal: Pair | None = None
    visual: Pair | None = None
    official_visual: Pair | None = None


def keyframe_metrics(answers: Sequence[Answered], tag: str, ssim: bool = True) -> dict[str, Any]:
    """In percent. `tag` holds each question's reference frames, by number."""
    with threadpool_limits(1), ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        jobs = pool.map(lambda answered: _score(answered, answered.question.tags[tag], ssim), answers)
        scores = list(tqdm(jobs, "Comparing frames", len(answers), unit="question", delay=2))
    videos = [it.question.video for it in answers]

    ours = {"temporal": _temporal([it.temporal or (0, 0) for it in scores], videos)}
    official = {"temporal": _temporal([it.temporal for it in scores if it.temporal])}
    if ssim:
        ours["visual"] = _visual([it.visual or (0, 0) for it in scores], videos)
        official["visual"] = _visual([it.official_visual for it in scores if it.official_visual])
    return {
        "frames": fmean(len(it.keyframes) for it in answers),
        "without_frames": sum(not it.keyframes for it in answers),
        "unreadable": sum(it.unreadable for it in scores),
        **ours,
        "official": {"rule": _OFFICIAL_RULE, "questions": sum(bool(it.temporal) for it in scores), **official},
    }


def _score(answered: Answered, references: list[int], ssim: bool) -> _Scores:
    video, times = answered.question.video, answered.keyframes
    if not times:
        return _Scores()
    try:
        rate = frame_rate(video)
        near = np.abs(np.subtract.outer(times, np.array(references) / rate)).round(6) <= _NEAR
        visual = _compare(video, [int(time * rate) if time >= 0 else -1 for time in times], references) if ssim else ()
    except VideoError as error:
        logger.warning("The frames of question %s score 0: %s", answered.question.id, error)
        return _Scores(unreadable=True)
    return _Scores(False, _best_matches(near), *visual)


def _compare(video: str, found: list[int], references: list[int]) -> tuple[Pair, ...]:
    """A frame that the video lacks is dropped if it is a reference. If it was predicted, we count 0 for it."""
    marked = {number: Picture(pixels) for number, pixels in numbered_frames(video, references)}
    rows = {}
    for number, pixels in numbered_frames(video, found if marked else ()):
        picture = Picture(pixels)
        if any(it.values.shape != picture.values.shape for it in marked.values()):
            raise VideoError(f"{video}: its frames differ in size, so they cannot be compared.")
        scores = {reference: picture.similarity(it) for reference, it in marked.items()}
        rows[number] = [scores[reference] for reference in references if reference in marked]
    if not rows:
        return ()
    table = np.array([rows[number] for number in found if number in rows])  # found, references, kind of SSIM
    precision, recall = _best_matches(table[..., 0])
    return (precision * len(table) / len(found), recall), _best_matches(table[..., 1])


def _best_matches(table: np.ndarray) -> Pair:
    """Matching is not one-to-one."""
    return float(table.max(axis=1).mean()), float(table.max(axis=0).mean())


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision > 0 and recall > 0 else 0.0


def _means(columns: dict[str, list[float]], videos: Sequence[str]) -> dict[str, Any]:
    means: dict[str, Any] = {name: percent(values) for name, values in columns.items()}
    if videos:
        means |= {f"{name}_interval": interval([zip(videos, it, strict=True)]) for name, it in columns.items()}
    return means


def _temporal(pairs: Sequence[Pair], videos: Sequence[str] = ()) -> dict[str, Any]:
    """F1 is the mean of the questions' own."""
    precisions, recalls = [it[0] for it in pairs], [it[1] for it in pairs]
    return _means({"precision": precisions, "recall": recalls, "f1": [_f1(*it) for it in pairs]}, videos)


def _visual(pairs: Sequence[Pair], videos: Sequence[str] = ()) -> dict[str, Any]:
    """F1 is that of the two means. Its interval comes from theirs, which errs on the wide side."""
    means = _means({"precision": [it[0] for it in pairs], "recall": [it[1] for it in pairs]}, videos)
    means["f1"] = _f1(means["precision"], means["recall"]) if pairs else None
    if means.get("recall_interval"):
        means["f1_interval"] = list(map(_f1, means["precision_interval"], means["recall_interval"], strict=True))
    return means
