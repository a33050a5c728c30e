"""PerceptionTest's multiple-choice questions. Videos are in `videos/`, beside the file."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.files import read_json
from reflect_r1.readers.format import Format, present
from reflect_r1.readers.items import Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.questions import option_letter
from reflect_r1.readers.rows import as_text

logger = logging.getLogger(__name__)


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    root, cuts = video_root or path.parent / "videos", _cuts(path)

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        flat = "video_name" in row  # the Hub's table has a row for each question, and no frame rate
        video = as_text(row["video_name"] if flat else row["metadata"].get("video_id", key), "video_id")
        cut = cuts.get(video, -1)
        for question in [row] if flat else row["mc_question"]:
            if flat and cut > 0:
                yield "cut_needs_frame_rate"
                continue
            answer = question.get("answer_id")
            yield {
                "id": f"{video}_{question['question_id' if flat else 'id']}",
                "video": f"{video}.mp4",
                "question": question["question"],
                "options": question["options"],
                "answer": None if answer is None else option_letter(answer, "answer_id"),
                "end": cut / _frame_rate(row) if cut > 0 else None,
                **present(question, "area", "reasoning", "tag"),
            }

    return published_items(path, convert, root)


def _frame_rate(row: dict[str, Any]) -> float:
    if not (rate := float(row["metadata"]["frame_rate"])) > 0:
        raise ValueError(f"`frame_rate` is {rate}")
    return rate


def _cuts(path: Path) -> dict[str, int]:
    """The frame at which to stop each video whose end shows the answer."""
    cuts: dict[str, int] = {}
    for file in sorted(path.parent.glob("cut_frame_mapping_*.json")):
        frames = read_json(file)
        if not isinstance(frames, dict) or not all(type(it) is int for it in frames.values()):
            raise UserError(f"{file}: expected an object that maps each video to a frame number.")
        cuts |= frames
    split = path.stem.rpartition("_")[2]
    mapping = path.with_name(f"cut_frame_mapping_{split}.json")
    if split in ("train", "valid") and not mapping.exists():
        logger.warning("%s is missing, so videos whose end shows the answer are not cut.", mapping)
    return cuts


FORMAT = Format(read, files=("mc_question_*.json", "mc_question_val/*.parquet"), group_by=("area", "reasoning"))
