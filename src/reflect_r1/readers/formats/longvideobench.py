"""LongVideoBench. Videos are in `videos/` and subtitles in `subtitles/`, beside the annotation file."""

from functools import partial
from pathlib import Path
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import Answered, Format, OfficialRule, first_existing, present
from reflect_r1.readers.questions import option_letter, questions_from_rows
from reflect_r1.readers.rows import converted_rows


def read(path: Path, video_root: Path | None) -> list[Question]:
    root = video_root or path.parent / "videos"
    subtitles = Path(first_existing(path.parent / "subtitles", root.absolute().parent / "subtitles"))
    rows = converted_rows(path, partial(convert, subtitles))
    return questions_from_rows(rows, str(path), root)


def convert(subtitles: Path | None, number: int, row: dict[str, Any]) -> dict[str, Any]:
    # The Hub's table has a column for each option, padded with N/A, and -1 for a hidden answer.
    options = row["candidates"] if "option0" not in row else [row[f"option{it}"] for it in range(5)]
    while "option0" in row and options[-1:] == ["N/A"]:
        options.pop()
    choice = row.get("correct_choice")
    return {
        "video": row["video_path"],
        "options": options,
        "answer": None if choice in (None, -1) else option_letter(choice, "correct_choice"),
        "subtitles": subtitles and row.get("subtitle_path") and str(subtitles / row["subtitle_path"]),
        "subtitle_offset": row.get("starting_timestamp_for_subtitles"),
        **{name: row[name] for name in ("id", "question", "duration_group", "question_category")},
        **present(row, "video_id", "level", "topic_category", "position"),
    }


def _credit(it: Answered) -> float:
    return 1 / len(it.question.options) if it.letter is None else it.letter == it.question.answer


FORMAT = Format(
    read,
    files=("lvb_val.json",),
    group_by=("duration_group", "question_category"),
    official=OfficialRule("lmms-eval guesses where there is no answer; this is the mean over its guesses", _credit),
    submission=lambda answers: {it.question.id: it.letter or "" for it in answers},
)
