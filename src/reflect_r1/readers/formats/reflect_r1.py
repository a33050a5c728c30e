"""The RL question files that the paper's authors released."""

from pathlib import Path
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import Format
from reflect_r1.readers.questions import questions_from_rows, split_options
from reflect_r1.readers.rows import as_text, converted_rows

_OLDER_FOLDERS = {"video_r1": "short", "panda": "long"}


def read(path: Path, video_root: Path | None) -> list[Question]:
    """Videos are in `short/` and `long/`, beside the file's folder."""

    def convert(number: int, row: dict[str, Any]) -> dict[str, Any]:
        folder, slash, rest = as_text(row["video_path"], "video_path").partition("/")
        return {
            "id": f"{path.stem}/{number}",
            "video": _OLDER_FOLDERS.get(folder, folder) + slash + rest,
            "options": split_options(row["options"]),
            **{name: row[name] for name in ("question", "answer")},
        }

    return questions_from_rows(converted_rows(path, convert), str(path), video_root or path.absolute().parent.parent)


FORMAT = Format(read, files=("reflect_r1_rl_*.json",), joins_files=True)
