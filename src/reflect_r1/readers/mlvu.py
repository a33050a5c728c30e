"""The multiple-choice tasks of MLVU's development set."""

import os
from functools import partial
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.rows import as_text, converted_rows

_FREE_TEXT = ("8_sub_scene", "9_summary")


def read_mlvu(path: str | Path, video_root: str | Path | None = None) -> list[Question]:
    """`path` is the `json` folder, or one task's file. Videos are in `video/<task>/`, beside that folder."""
    files = sorted(Path(path).glob("[0-9]_*.json")) if Path(path).is_dir() else [Path(path)]
    questions = [
        question
        for file in files
        if file.stem not in _FREE_TEXT
        for _, question in converted_rows(
            file, partial(_question, file.stem, Path(video_root or file.absolute().parent.parent / "video"))
        )
    ]
    if not questions:
        raise UserError(f"{path}: has no multiple-choice questions of MLVU, as in 1_plotQA.json.")
    return questions


def _question(task: str, root: Path, number: int, row: dict[str, Any]) -> Question:
    # A few published rows have empty options, or an answer that is none of them. They stay in the denominator.
    options, answer = tuple(as_text(it, "candidates") for it in row["candidates"]), as_text(row["answer"], "answer")
    letters = {option: letter for letter, option in zip(ascii_uppercase, options, strict=False) if option}
    video = os.path.abspath(root / task / row["video"])
    text = as_text(row["question"], "question")
    return Question(f"{task}/{number}", video, text, options, letters.get(answer), tags={"task": task})
