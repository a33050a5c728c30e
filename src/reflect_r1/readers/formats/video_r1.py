"""The multiple-choice video questions of Video-R1-260k. Paths start at the file's folder."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.protocol.answers import fold
from reflect_r1.readers.format import Format, present
from reflect_r1.readers.items import Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.rows import as_text

_SOLUTION = re.compile(r"<answer>(.*)</answer>", re.DOTALL)


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    return published_items(path, convert, video_root or path.parent, key_column="problem")


def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
    if fold(as_text(row["data_type"], "data_type")) != "video":
        yield "not_a_video"
    elif fold(as_text(row["problem_type"], "problem_type")) != "multiple choice":
        yield "not_multiple_choice"
    elif not (solution := _SOLUTION.search(row["solution"])) or not row["options"]:
        raise ValueError("it needs `options`, and a `solution` in answer tags")
    else:
        video = as_text(row["path"], "path").removeprefix("./")
        yield {
            "id": row.get("problem_id", key),
            "video": video,
            "question": row["problem"],
            "options": row["options"],
            "answer": solution[1],
            "source": video.partition("/")[0],
            **present(row, "data_source"),
        }


FORMAT = Format(read, files=("Video-R1-260k.json",), group_by=("source",))
