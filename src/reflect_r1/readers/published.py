"""Reading a large published set a row at a time. A row that does not fit is left out, and the rest go on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from reflect_r1.readers.items import BAD_ROW, Caption, Item, LeftOut
from reflect_r1.readers.questions import question_items
from reflect_r1.readers.rows import AnyCase, PlacedRow, misfit, streamed_rows

# A row of the question file, a caption, or the reason why there is no single-answer question.
Part = dict[str, Any] | Caption | str
Convert = Callable[[int | str, dict[str, Any]], Iterable[Part]]


def published_items(path: Path, convert: Convert, video_root: Path, key_column: str = "question") -> Iterator[Item]:
    """`convert` gets each row with its number from 0, or its key if the file is one object, and yields its parts."""

    def parts() -> Iterator[PlacedRow]:
        for key, place, row in streamed_rows(path, key_column):
            try:
                for part in convert(key, AnyCase(row)):
                    if isinstance(part, Caption):
                        yield place, replace(part, video=str(video_root.absolute() / part.video))
                    else:
                        yield place, LeftOut(part, f"{path}, {place}") if isinstance(part, str) else part
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                yield place, LeftOut(BAD_ROW, f"{path}, {place}", misfit(error))

    return question_items(parts(), str(path), video_root)
