"""LongVideoBench's validation set, without subtitles."""

from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.questions import questions_from_rows
from reflect_r1.readers.rows import converted_rows


def read_longvideobench(path: str | Path, video_root: str | Path | None = None) -> list[Question]:
    """`path` is lvb_val.json. Videos are in `videos/` beside it."""

    def convert(number: int, row: dict[str, Any]) -> dict[str, Any]:
        kept = {name: row[name] for name in ("id", "question", "duration_group", "question_category")}
        answer = dict(enumerate(ascii_uppercase)).get(row["correct_choice"], row["correct_choice"])
        return {"video": row["video_path"], "options": row["candidates"], "answer": answer, **kept}

    return questions_from_rows(
        converted_rows(path, convert), str(path), Path(video_root or Path(path).parent / "videos")
    )
