"""Video-MME, without subtitles."""

from pathlib import Path
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.questions import questions_from_rows
from reflect_r1.readers.rows import converted_rows


def read_videomme(path: str | Path, video_root: str | Path | None = None) -> list[Question]:
    """`path` is the Parquet file. Videos are in `data/`, beside that file's folder."""
    root = Path(video_root or Path(path).absolute().parent.parent / "data")

    def convert(number: int, row: dict[str, Any]) -> dict[str, Any]:
        names = [f"{row['videoID']}.{suffix}" for suffix in ("mp4", "MP4", "mkv")]
        kept = {name: row[name] for name in ("question", "options", "answer", "duration", "task_type")}
        return {"id": row["question_id"], "video": next((it for it in names if (root / it).exists()), names[0]), **kept}

    return questions_from_rows(converted_rows(path, convert), str(path), root)
