"""Time `reflect-r1 data convert`, start-up included, on made-up files of 300,000 rows, and read its peak memory.

python benchmarks/converting.py [FORMAT...]
"""

import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROWS = 300_000
FILES = {
    "llava_video": "a_mc_qa.json",
    "video_r1": "Video-R1-260k.json",
    "star": "STAR_train.json",
    "clevrer": "train.json",
    "reflect_r1": "reflect_r1_rl_30k_long.json",
    "nextqa": "train.csv",
    "panda70m": "panda70m_training.csv",
    "questions": "questions.json",
}


def made_up_row(name: str, number: int) -> dict[str, Any]:
    video, question = f"v{number // 3}", f"What does the man do after he has picked up object {number}?"
    options = [f"He puts it down on table {number + n}" for n in range(5)]
    lettered = [f"{letter}. {option}" for letter, option in zip("ABCD", options, strict=False)]
    program = [{"function": "Filter_Actions_with_Verb", "value_input": ["close"]}] * 5
    choices = [{"choice_id": n, "choice": it, "answer": "wrong" if n else "correct"} for n, it in enumerate(options)]
    match name:
        case "llava_video":  # real rows have two or five questions
            asked = "\n".join([question, *lettered, "Please respond with only the letter of the correct answer."])
            turns = [{"from": "human", "value": asked}, {"from": "gpt", "value": f"{lettered[1]}."}]
            return {
                "video": f"source/{video}.mp4",
                "data_source": "a",
                "conversations": turns * (5 if number % 5 else 2),
            }
        case "video_r1":
            kind = {"problem_id": number, "data_type": "video", "problem_type": "multiple choice"}
            return kind | {"problem": question, "options": lettered, "solution": "<answer>B</answer>", "path": video}
        case "star":
            about = {
                "question_id": f"Sequence_{number}",
                "video_id": video,
                "start": 1.5,
                "end": 9,
                "situations": program * 8,
            }
            return about | {"question": question, "choices": choices[:4], "answer": options[0]}
        case "clevrer":
            asked = {"question_id": 0, "question": question, "question_type": "explanatory", "program": program}
            return {"scene_index": number, "questions": [asked | {"choices": choices[:4]}]}
        case "reflect_r1":
            lines = "\n".join(lettered).replace(".", ")")
            return {"video_path": f"long/{video}.mp4", "question": question, "options": lines, "answer": "B"}
        case "nextqa":
            about = {"video": video, "question": question, "answer": 1, "qid": number, "type": "CW"}
            return about | {f"a{n}": option for n, option in enumerate(options)}
        case "panda70m":
            return {"videoID": number, "timestamp": [["0:00:05.000", "0:00:12.480"]] * 3, "caption": options[:3]}
    return {"id": number, "video": f"{video}.mp4", "question": question, "options": options, "answer": options[1]}


def measure(name: str, folder: Path) -> str:
    data, rows = folder / FILES[name], (made_up_row(name, number) for number in range(ROWS))
    with open(data, "w", newline="") as file:
        if data.suffix == ".csv":
            writer = csv.DictWriter(file, made_up_row(name, 0))
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(f"{',' if number else '['}{json.dumps(row)}" for number, row in enumerate(rows))
            file.write("]")
    command = [sys.executable, "-m", "reflect_r1", "data", "convert", data, "--format", name]
    started = time.perf_counter()
    process = subprocess.Popen([*command, "--output", folder / "out.jsonl"], stdout=subprocess.PIPE)
    _, _, usage = os.wait4(process.pid, 0)
    seconds, report = time.perf_counter() - started, json.load(process.stdout)
    return (
        f"{name:12}{data.stat().st_size / 1e6:5.0f} MB {report['written']:9,} questions "
        f"{sum(report['left_out'].values()):7,} left out {seconds:5.1f} s {usage.ru_maxrss / 1024:5.0f} MiB"
    )


if __name__ == "__main__":
    for format in sys.argv[1:] or FILES:
        with TemporaryDirectory() as scratch:
            print(measure(format, Path(scratch)), flush=True)
