"""What is wrong with a question set, before it costs a run."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from statistics import fmean, median
from string import ascii_uppercase
from typing import Any

from scipy.stats import chisquare
from tqdm import tqdm

from reflect_r1.curation.overlap import Overlap, answer_text
from reflect_r1.protocol.answers import fold
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.items import LeftOut
from reflect_r1.readers.validation import Probe, file_faults, probe
from reflect_r1.video.decode import tried_duration

_VIDEOS_PER_PROCESS = 200  # fewer do not repay starting one
_SKEW_P, _SKEW_RATIO = 0.001, 1.15


@dataclass
class Findings:
    """`seconds` is how long the stretch of each question lasts, where its video can be read."""

    faults: list[LeftOut]
    sound: list[Question]
    seconds: list[float]


def check_questions(
    questions: Sequence[Question], traces: Sequence[Question], benchmarks: Sequence[str], processes: int | None
) -> Findings:
    """Of `traces`, only the videos are looked at."""
    everything = [*questions, *traces]
    overlap = Overlap(everything, benchmarks)
    probes = _probe_all(list(dict.fromkeys(question.video for question in everything)), processes)
    faults = [*file_faults(everything, probes), *_content_faults(questions, overlap)]
    faults += [
        (it, LeftOut("video_in_benchmark", f"question {it.id}", f"{it.video} is {shared}"))
        for it in everything
        if (shared := overlap.in_benchmark(it))
    ]
    faulty = {id(question) for question, _ in faults}
    seconds = [
        min(it.end or found, found) - it.start
        for it in everything
        if not isinstance(found := probes[it.video], str) and it.start < found
    ]
    return Findings([fault for _, fault in faults], [it for it in everything if id(it) not in faulty], seconds)


def _probe_all(videos: list[str], processes: int | None) -> dict[str, Probe]:
    # Each thread only waits for a decoder process.
    with ThreadPool(processes or max(1, min(os.cpu_count() or 1, len(videos) // _VIDEOS_PER_PROCESS))) as pool:
        probes = pool.imap(partial(probe, duration_of=tried_duration), videos)
        return dict(zip(videos, tqdm(probes, "Checking videos", len(videos), delay=2), strict=True))


def _content_faults(questions: Sequence[Question], overlap: Overlap) -> Iterator[tuple[Question, LeftOut]]:
    alike: dict[tuple[Any, ...], list[Question]] = defaultdict(list)
    for question in questions:
        where = f"question {question.id}"
        alike[overlap.identity(question)].append(question)
        if question.answer and [*map(fold, question.options)].count(answer_text(question)) > 1:
            yield question, LeftOut("answer_is_repeated", where, "two options say the right answer")
    for first, *others in alike.values():
        if len({answer_text(it) for it in (first, *others)}) > 1:
            cause = f"the same question has other answers in {', '.join(it.id for it in (first, *others)[:5])}"
            yield from ((it, LeftOut("conflicting_answers", f"question {it.id}", cause)) for it in (first, *others))
        else:
            yield from ((it, LeftOut("duplicate", f"question {it.id}", f"repeats {first.id}")) for it in others)


def letter_skew(questions: Sequence[Question]) -> dict[str, Any] | None:
    """The answers' letters against chance. It is `skewed` if the gap is both sure and large enough to learn from."""
    lettered = [it for it in questions if it.options and it.answer]
    if not lettered:
        return None
    sizes, counts = Counter(len(it.options) for it in lettered), Counter(it.answer for it in lettered)
    expected = {
        letter: sum(count / size for size, count in sizes.items() if size > place)
        for place, letter in enumerate(ascii_uppercase[: max(sizes)])
    }
    p = float(chisquare([counts[it] for it in expected], list(expected.values())).pvalue)
    uneven = any(not 1 / _SKEW_RATIO < counts[it] / due < _SKEW_RATIO for it, due in expected.items())
    return {"counts": {it: counts[it] for it in expected}, "p": float(f"{p:.2g}"), "skewed": p < _SKEW_P and uneven}


def duration_summary(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    return {"mean": round(fmean(seconds), 1), "median": round(median(seconds), 1), "max": round(max(seconds), 1)}
