"""The multiple-choice tasks of MLVU's development set. Videos are in `video/<task>/`, beside the `json` folder."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import Answered, Format, OfficialRule, first_existing
from reflect_r1.readers.questions import option_letter, split_options
from reflect_r1.readers.rows import as_text, converted_rows

_FREE_TEXT = ("8_sub_scene", "9_summary")


def read(path: Path, video_root: Path | None) -> list[Question]:
    home = path.absolute().parent.parent
    root = video_root or home / "video"

    def convert(number: int, row: dict[str, Any]) -> Question:
        text, answer = as_text(row["question"], "question"), as_text(row["answer"], "answer")
        if "video_name" in row:  # lmms-eval's form: options are lines of the question, and the answer is a letter
            text, *lines = split_options(text)
            options, task, name = tuple(line[4:].strip() for line in lines), row["task_type"], row["video_name"]
            video, gold = first_existing(root / name, home / name, path.parent / name), answer
        else:
            options, task = tuple(as_text(it, "candidates") for it in row["candidates"]), path.stem
            video = first_existing(root / task / row["video"])
            letters = {option: option_letter(place, "candidates") for place, option in enumerate(options)}
            spaced_alike = {" ".join(option.split()): letter for option, letter in letters.items()}
            gold = letters.get(answer) or spaced_alike.get(" ".join(answer.split()), "")
        # A few published rows have an answer that is empty, or none of the options. They stay in the denominator.
        answerable = dict(zip(ascii_uppercase, options, strict=False)).get(gold)
        tags = {"task": task, "official_answer": gold}
        return Question(f"{path.stem}/{number}", video, text, options, gold if answerable else None, tags=tags)

    return [] if path.stem in _FREE_TEXT else [question for _, question in converted_rows(path, convert)]


def submission(answers: Sequence[Answered]) -> list[dict[str, Any]]:
    return [
        {
            "question_id": it.question.id,
            "question_type": it.question.tags["task"],
            "video": Path(it.question.video).name,
            "option": it.letter or "",
        }
        for it in answers
    ]


FORMAT = Format(
    read,
    files=("[1-7]_*.json", "test-*.parquet"),
    joins_files=True,
    has_broken_rows=True,
    group_by=("task",),
    macro=True,
    official=OfficialRule(
        "of equal options only the last is right, even if it is empty",
        lambda it: it.letter == it.question.tags["official_answer"],
    ),
    submission=submission,
)
