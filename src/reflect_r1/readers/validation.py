"""Whether questions' videos can be used. `data check`, `--dry_run` and the start of a run all ask here."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from reflect_r1.errors import UserError, VideoError
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.items import LeftOut
from reflect_r1.readers.subtitles import read_subtitles
from reflect_r1.video.container import stated_duration
from reflect_r1.video.decode import tried_duration

Probe = float | str  # a video's seconds, or why it cannot be read


def probe(video: str, duration_of: Callable[[str], float] = stated_duration) -> Probe:
    try:
        return duration_of(video)
    except VideoError as error:
        return str(error)


def file_faults(questions: Sequence[Question], probes: Mapping[str, Probe]) -> Iterator[tuple[Question, LeftOut]]:
    """The questions whose video or subtitles cannot be read, or whose span lies past the video's end."""

    @cache
    def subtitle_fault(path: str) -> str:
        try:
            read_subtitles(path)
        except UserError as error:
            return str(error)
        return ""

    @cache
    def measured(video: str) -> Probe:
        return probe(video, tried_duration)

    for question in questions:
        where, found = f"question {question.id}", probes[question.video]
        if not isinstance(found, str) and question.start >= found:
            found = measured(question.video)  # headers lie
        if isinstance(found, str):
            reason = "unreadable_video" if os.path.exists(question.video) else "missing_video"
            yield question, LeftOut(reason, where, found)
        elif question.start >= found:
            cause = f"{question.video}: lasts {found:.1f} s, so there is nothing at {question.start:g} s"
            yield question, LeftOut("span_past_the_end", where, cause)
        elif question.subtitles and (cause := subtitle_fault(question.subtitles)):
            yield question, LeftOut("unreadable_subtitles", where, cause)
