"""LLaVA-Video-178K. Videos are where the archives were unpacked: in each file's folder, or in the one above."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from reflect_r1.readers.format import Format, first_existing, present
from reflect_r1.readers.items import Caption, Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.rows import as_text

_FIRST_OPTION = re.compile(r"^\(?A[.)]\s", re.MULTILINE)
_OPTION = re.compile(r"^\(?[A-Z][.)](?:[^\S\n].*)?$", re.MULTILINE)


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    home, stem = path.absolute().parent, path.stem
    kinds = stem.split("_")

    @cache
    def root_of(folder: str) -> str:
        return (
            str(video_root.absolute() / folder) if video_root else first_existing(home / folder, home.parent / folder)
        )

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        folder, _, name = as_text(row["video"], "video").rpartition("/")
        video, turns, tags = f"{root_of(folder)}/{name}", row["conversations"], present(row, "data_source")
        if not turns or [it["from"] for it in turns] != ["human", "gpt"] * (len(turns) // 2):
            raise ValueError("`conversations` must alternate between human and gpt")
        for number in range(len(turns) // 2):
            id = f"{stem}/{key}/{number}"  # the row's own `id` names its video, and repeats
            asked, reply = (as_text(it["value"], "value") for it in turns[2 * number : 2 * number + 2])
            if "cap" in kinds:
                yield Caption(id, video, reply)
            elif "oe" in kinds:
                yield "open_ended"
            elif not (first := _FIRST_OPTION.search(asked)):
                yield "no_options"
            else:
                options = _OPTION.findall(asked, first.start())  # what follows them says how to answer
                yield {
                    "id": id,
                    "video": video,
                    "question": asked[: first.start()].removeprefix("<image>"),
                    "options": options,
                    "answer": reply[0] if reply[:-1] in options else reply,  # replies add a full stop
                    **tags,
                }

    return published_items(path, convert, home)


FORMAT = Format(read, files=("*_mc_*.json", "*_oe_*.json", "*_cap_*.json"), joins_folders=True)
