"""NExT-QA's multiple-choice questions. Videos are in `NExTVideo/`, in the folders that the map gives or in none."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.files import read_json
from reflect_r1.readers.format import Answered, Format, OfficialRule, first_existing
from reflect_r1.readers.items import Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.questions import option_letter
from reflect_r1.readers.rows import as_text

_KINDS = {"C": "causal", "T": "temporal", "D": "descriptive"}


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    home, map_file = path.absolute().parent, path.parent / "map_vid_vidorID.json"
    root = video_root or Path(first_existing(home / "NExTVideo", home.parent / "NExTVideo", home / "videos", home))
    folders = read_json(map_file) if map_file.exists() else {}
    if not isinstance(folders, dict):
        raise UserError(f"{map_file}: expected an object that maps each video to its path.")

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        video, code = as_text(row["video"], "video"), as_text(row["type"], "type")
        if not video or code[:1] not in _KINDS:
            raise ValueError(f"`video` is {video!r}, and `type` is {code!r}")
        yield {
            "id": f"{video}_{as_text(row['qid'], 'qid')}",
            "video": first_existing(root / f"{folders.get(video, video)}.mp4", root / f"{video}.mp4"),
            "question": row["question"],
            "options": [row[f"a{place}"] for place in range(5)],
            "answer": option_letter(row["answer"], "answer"),
            "type": code,
            "scored_type": "TN" if code == "TP" else code,  # the benchmark reports the two as one
            "kind": _KINDS[code[0]],
        }

    return published_items(path, convert, root)


def submission(answers: Sequence[Answered]) -> dict[str, dict[str, int]]:
    def index(letter: str | None) -> int:
        return ascii_uppercase.index(letter) if letter else -1

    return {it.question.id: {"prediction": index(it.letter), "answer": index(it.question.answer)} for it in answers}


FORMAT = Format(
    read,
    files=("train.csv", "val.csv", "test.csv", "MC/test-*.parquet"),
    group_by=("kind", "scored_type"),
    official=OfficialRule(
        "of equal options only the labelled one is right", lambda it: it.letter == it.question.answer
    ),
    submission=submission,
)
