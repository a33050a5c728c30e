"""The RL question files that the paper's authors released."""

import re
from pathlib import Path
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.questions import questions_from_rows
from reflect_r1.readers.rows import as_text, converted_rows

_OLDER_FOLDERS = {"video_r1": "short", "panda": "long"}


def read_reflect_r1(path: str | Path, video_root: str | Path | None = None) -> list[Question]:
    """Videos are in `short/` and `long/`, beside the file's folder."""

    def convert(number: int, row: dict[str, Any]) -> dict[str, Any]:
        folder, slash, rest = as_text(row["video_path"], "video_path").partition("/")
        return {
            "id": f"{Path(path).stem}/{number}",
            "video": _OLDER_FOLDERS.get(folder, folder) + slash + rest,
            "options": re.split(r"\n\s*(?=[A-Z]\)\s)", as_text(row["options"], "options")),
            **{name: row[name] for name in ("question", "answer")},
        }

    root = Path(video_root or Path(path).absolute().parent.parent)
    return questions_from_rows(converted_rows(path, convert), str(path), root)
