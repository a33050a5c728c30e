"""STAR. Videos are Charades', in `Charades_v1_480/` or `Charades_v1/` beside the file, and are cut to each span."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.readers.format import Format, first_existing
from reflect_r1.readers.items import Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.questions import letter_of_text
from reflect_r1.readers.rows import as_text


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    folders = (path.parent / name for name in ("Charades_v1_480", "Charades_v1", "videos"))
    return published_items(path, convert, video_root or Path(first_existing(*folders)))


def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
    options = [as_text(it["choice"], "choice") for it in sorted(row["choices"], key=lambda it: it["choice_id"])]
    yield {
        "id": row["question_id"],
        "video": f"{as_text(row['video_id'], 'video_id')}.mp4",
        "question": row["question"],
        "options": options,
        "answer": letter_of_text(row["answer"], options) if "answer" in row else None,  # the test set has none
        **{name: as_text(row[name], name) for name in ("start", "end")},  # later frames can give the answer away
        "type": as_text(row["question_id"], "question_id").partition("_")[0],
    }


FORMAT = Format(read, files=("STAR_train.json", "STAR_val.json", "STAR_test.json"), group_by=("type",), macro=True)
