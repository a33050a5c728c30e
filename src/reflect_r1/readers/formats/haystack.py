"""Haystack-LVBench: LongVideoBench's longest questions that do not refer to subtitles, or T*'s file of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import Answered, Format, first_existing, present
from reflect_r1.readers.formats import longvideobench
from reflect_r1.readers.questions import questions_from_rows, split_options
from reflect_r1.readers.rows import as_text, converted_rows

_FRAMES = "gt_frame_index"


def read(path: Path, video_root: Path | None) -> list[Question]:
    root = video_root or path.parent / "videos"

    def convert(number: int, row: dict[str, Any]) -> dict[str, Any] | None:
        if _FRAMES in row:
            video = as_text(row["video_path"], "video_path")
            return {
                "id": row.get("id", f"{path.stem}/{number}"),
                "video": first_existing(root / Path(video).name, root / video, path.parent / video),
                "options": split_options(row["options"]),
                _FRAMES: _frame_numbers(row[_FRAMES]),
                **{name: row[name] for name in ("question", "answer")},
                **present(row, "video_id", "duration_group"),
            }
        if float(row["duration_group"]) != 3600 or "T" in row["question_category"]:
            return None
        return longvideobench.convert(None, number, row) | {_FRAMES: _frame_numbers(row["position"])}

    rows = [(place, row) for place, row in converted_rows(path, convert) if row]
    if not rows:
        raise UserError(f"{path}: has no question of Haystack-LVBench: in duration group 3600, and not on subtitles.")
    return questions_from_rows(rows, str(path), root)


def _frame_numbers(value: Any) -> list[int]:
    if not value or not all(type(number) is int and number >= 0 for number in value):
        raise ValueError(f"reference frames must be a list of frame numbers, not {value!r}")
    return list(value)


def submission(answers: Sequence[Answered]) -> list[dict[str, Any]]:
    return [
        {
            **present(it.question.tags, "video_id", "duration_group", _FRAMES),
            "video_path": it.question.video,
            "question": it.question.question,
            "options": "\n".join(f"{letter}) {option}" for letter, option in it.question.choices.items()),
            "answer": it.question.answer,
            "keyframe_timestamps": list(it.keyframes),
        }
        for it in answers
    ]


FORMAT = Format(
    read, files=("lvb_val.json",), group_by=(), subtitles=False, submission=submission, reference_frames=_FRAMES
)
