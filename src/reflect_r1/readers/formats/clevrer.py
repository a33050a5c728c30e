"""CLEVRER: descriptive questions as free text, and the others where exactly one choice is correct."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.readers.format import Format, first_existing
from reflect_r1.readers.items import Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.questions import option_letter
from reflect_r1.readers.rows import as_text

_FOLDER = 1000  # videos


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    root = (video_root or path.parent).absolute()

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        scene = int(row.get("scene_index", key) if isinstance(key, str) else row["scene_index"])
        name, first = row.get("video_filename") or f"video_{scene:05}.mp4", scene // _FOLDER * _FOLDER
        within = f"video_{first:05}-{first + _FOLDER:05}/{name}"
        video = first_existing(root / within, root / f"video_{path.stem}" / within, root / name)
        for question in row["questions"]:
            about = {"id": f"{scene}_{question['question_id']}", "video": video, "question": question["question"]}
            answer = _answer(question)
            yield answer if isinstance(answer, str) else about | answer | {"type": question["question_type"]}

    return published_items(path, convert, root)


def _answer(question: dict[str, Any]) -> dict[str, Any] | str:
    choices = question.get("choices")
    if any("answer" not in it for it in choices or [question]):
        return "no_answer"
    if not choices:
        return {"answer": as_text(question["answer"], "answer")}
    if unknown := {it["answer"] for it in choices} - {"correct", "wrong"}:
        raise ValueError(f"a choice's `answer` is {unknown.pop()!r}, and not correct or wrong")
    correct = [place for place, it in enumerate(choices) if it["answer"] == "correct"]
    if len(correct) != 1:
        return "several_right_options" if correct else "no_right_option"
    if len(choices) == 1:
        return "only_one_option"
    return {"options": [it["choice"] for it in choices], "answer": option_letter(correct[0], "choices")}


FORMAT = Format(read, files=("train*.json", "validation*.json", "test*.json"), group_by=("type",))
