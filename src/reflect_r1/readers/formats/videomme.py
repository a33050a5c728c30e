"""Video-MME. Videos are in `data/` and subtitles in `subtitle/`, beside the annotation file or its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import Answered, Format, OfficialRule, first_existing, present
from reflect_r1.readers.questions import questions_from_rows
from reflect_r1.readers.rows import converted_rows

_OF_VIDEO = ("video_id", "duration", "domain", "sub_category")


def read(path: Path, video_root: Path | None) -> list[Question]:
    homes = (path.absolute().parent.parent, path.absolute().parent)
    root = video_root or next((home / "data" for home in homes[::-1] if (home / "data").is_dir()), homes[0] / "data")
    subtitles = Path(first_existing(*(home / "subtitle" for home in (root.absolute().parent, *homes))))

    def convert(number: int, row: dict[str, Any]) -> dict[str, Any]:
        name = row["videoID"]
        cues = subtitles / f"{name}.srt"
        return {
            "id": row["question_id"],
            "video": first_existing(*(root / f"{name}.{suffix}" for suffix in ("mp4", "MP4", "mkv"))),
            # Some videos have none. If the whole folder is missing, the paths stand and are reported.
            "subtitles": str(cues) if cues.exists() or not subtitles.exists() else None,
            **{column: row[column] for column in ("question", "options", "answer", "duration")},
            **present(row, *_OF_VIDEO, "task_type"),
        }

    return questions_from_rows(converted_rows(path, convert), str(path), root)


def submission(answers: Sequence[Answered]) -> list[dict[str, Any]]:
    videos: dict[str, dict[str, Any]] = {}
    for answered in answers:
        question = answered.question
        video = videos.setdefault(question.video, {**present(question.tags, *_OF_VIDEO), "questions": []})
        video["questions"].append(
            {
                "question_id": question.id,
                **present(question.tags, "task_type"),
                "question": question.question,
                "options": question.option_lines,
                "answer": question.answer,
                "response": answered.letter or "",  # the scorer takes the first capital, even inside a word
            }
        )
    return list(videos.values())


FORMAT = Format(
    read,
    files=("test-*.parquet",),
    joins_files=True,
    group_by=("duration",),
    subtitles=False,
    official=OfficialRule(
        "leaves out questions with no answer", lambda it: None if it.letter is None else it.letter == it.question.answer
    ),
    submission=submission,
)
