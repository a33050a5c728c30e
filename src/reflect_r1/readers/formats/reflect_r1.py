"""The RL question files that the paper's authors released. `readers/released_traces.py` reads their traces."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.readers.format import Format
from reflect_r1.readers.items import Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.questions import split_options
from reflect_r1.readers.released_traces import holds_released_traces, released_root, released_video
from reflect_r1.readers.rows import as_text


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    if holds_released_traces(path):
        raise UserError(f"{path}: holds traces, not questions. train_sft.py takes it as it is.")

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        yield {
            "id": f"{path.stem}/{key}",
            "video": released_video(as_text(row["video_path"], "video_path")),
            "options": split_options(row["options"]),
            "question": row["question"],
            "answer": as_text(row["answer"], "answer"),
        }

    return published_items(path, convert, released_root(path, video_root))


FORMAT = Format(read, files=("reflect_r1_rl_*.json",), joins_files=True)
