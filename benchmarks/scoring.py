"""Time `evaluate.py --predictions`, start-up included, on made-up files of the benchmarks' full sizes.

python benchmarks/scoring.py
"""

import json
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reflect_r1.readers.format import format_named
from reflect_r1.readers.sources import read_source

SIZES = {"videomme": 2700, "longvideobench": 1337, "mlvu": 2175, "nextqa": 4996, "questions": 5000}
STAGES = ("intuition", "verification", "arbitration")


def made_up_row(benchmark: str, number: int, rng: random.Random) -> dict[str, Any]:
    video, options = rng.randrange(SIZES[benchmark] // 3), [f"an option of some length, {n}" for n in range(5)]
    own = {
        "videomme": {"question_id": number, "videoID": video, "duration": video % 3, "options": options[:4]},
        "longvideobench": {"id": number, "video_path": video, "candidates": options, "correct_choice": 0}
        | {"duration_group": video % 4, "question_category": number % 17},
        "mlvu": {"video": str(video), "candidates": options[:4], "answer": options[0]},
        "nextqa": {"video": video, "qid": number, "answer": 0, "type": rng.choice("CTD") + rng.choice("WHN")}
        | {f"a{n}": option for n, option in enumerate(options)},
        "questions": {"id": number, "video": video, "options": options, "skill": number % 20, "topic": video % 20},
    }
    return {"question": "What happens?", "answer": "A"} | own[benchmark]


def response(rng: random.Random) -> str:
    letter = rng.choice("AAABCD")
    thought = "I look at the frames again. " * 20
    return rng.choice(
        [letter, f"<think>{thought}</think><answer>{letter}</answer>", f"{thought} So {letter}", "Unsure"]
    )


def seconds(benchmark: str, folder: Path) -> float:
    rng, files = random.Random(0), 7 if benchmark == "mlvu" else 1
    rows = [made_up_row(benchmark, number, rng) for number in range(SIZES[benchmark])]
    for part in range(files):
        (folder / f"{part + 1}_rows.json").write_text(json.dumps(rows[part::files]))
    data, predictions = folder if files > 1 else folder / "1_rows.json", folder / "predictions.jsonl"
    with open(predictions, "w") as file:
        for question in read_source(format_named(benchmark), str(data)).questions:
            stages = {name: response(rng) for name in STAGES}
            print(json.dumps({"id": question.id, "response": stages[STAGES[-1]], "stages": stages}), file=file)

    flags = ("--benchmark", benchmark, "--data", data, "--predictions", predictions, "--output_dir", folder / "out")
    started = time.perf_counter()
    subprocess.run([sys.executable, Path(__file__).parents[1] / "evaluate.py", *flags], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    for name, size in SIZES.items():
        with TemporaryDirectory() as scratch:
            print(f"{name:15}{size:5} questions {seconds(name, Path(scratch)):5.1f} s")
