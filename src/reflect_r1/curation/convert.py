"""A published set as a question file, a row at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.files import write_whole
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.items import LeftOut, Tally
from reflect_r1.readers.questions import write_questions
from reflect_r1.readers.sources import Source


def convert(source: Source, output: Path) -> dict[str, Any]:
    """Every row that is left out is listed in a file beside the output."""
    tally, videos, unanswered = Tally(), set[str](), 0
    listing = output.with_name(f"{output.name}.left_out")

    with write_whole(listing) as file:

        def leave_out(item: LeftOut) -> None:
            tally.add(item)
            print(json.dumps({"reason": item.reason, "where": item.where, "cause": item.cause}), file=file)

        def counted() -> Iterator[Question]:
            nonlocal unanswered
            for question in source.questions(leave_out):
                videos.add(question.video)
                unanswered += question.answer is None
                yield question
            # A set of captions is read rightly, and has no questions. Anything else is the wrong file or format.
            if not videos and "caption_only" not in tally.reasons:
                raise tally.nothing_left(source.name)

        written = write_questions(counted(), output)
    if not tally.reasons:
        listing.unlink()
    tally.warn(source.name)
    return {"written": written, "videos": len(videos), "without_answer": unanswered, "left_out": tally.counts}
