"""Small benchmarks in their published layouts, with generated videos. Each function fills one folder."""

import json
import shutil

import pyarrow.parquet
from PIL import Image

from reflect_r1.demo.world import write_video

OPTIONS = ["a cup", "a pen", "a hat", "a key"]
GREYS = (51, 204)  # the two halves of a Haystack video


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
    elif path.suffix.lower() in (".mp4", ".mkv"):
        shutil.copy(content, path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def videomme(root, video):
    """Short: A, B, A. Medium: C. Long: A, D."""
    rows = []
    for number, (name, duration, answers) in enumerate(
        [("-x.mp4", "short", "ABA"), ("007.MP4", "medium", "C"), ("long.mkv", "long", "AD")], 1
    ):
        about = {"video_id": f"00{number}", "duration": duration, "domain": "Sport", "sub_category": "Golf"}
        about |= {"videoID": put(root / "data" / name, video).stem, "task_type": "Counting", "question": "What\nfalls?"}
        options = [f"{letter}. {option}." for letter, option in zip("ABCD", OPTIONS, strict=True)]
        rows += [
            about | {"question_id": f"00{number}-{place}", "options": options, "answer": answer}
            for place, answer in enumerate(answers, 1)
        ]
    put(root / "videomme" / "test-00000-of-00001.parquet", rows)
    put(root / "subtitle" / "-x.srt", '1\n00:00:00,000 --> 00:00:06,000\n<font color="white">SECRET</font>\n')
    return root


def longvideobench(root, video):
    """Group 15: A, E. Group 60: B. Group 3600: A, A, C about plain greys, and B about subtitles."""
    put(root / "videos" / "123.mp4", video)
    put(root / "videos" / "b.mp4", video)
    write_video(root / "videos" / "grey.mp4", [Image.new("L", (32, 24), it) for it in GREYS for _ in range(80)], 4)
    put(root / "subtitles" / "123_en.json", [{"timestamp": [100.0, 102.0], "text": "SECRET"}])
    put(root / "subtitles" / "b_en.json", [{"start": "00:00:03.000", "end": "00:00:06.000", "line": "SECRET"}])
    put(root / "subtitles" / "grey_en.json", [])
    rows = [
        {"id": f"@u-{name}_{number}", "video_id": f"@u-{name}", "video_path": f"{name}.mp4", "question": "What falls?"}
        | {"subtitle_path": f"{name}_en.json", "starting_timestamp_for_subtitles": 100 * (name == "123")}
        | {"candidates": [*OPTIONS, "a map"][: 4 + (choice == 4)], "correct_choice": choice, "position": position}
        | {"duration_group": group, "question_category": category, "duration": 6.0}
        for number, (name, group, category, choice, position) in enumerate(
            [
                ("123", 15, "S2O", 0, [1]),
                ("123", 15, "T2A", 4, [1]),
                ("b", 60, "S2O", 1, [1]),
                ("grey", 3600, "S2O", 0, [140, 20]),  # at 35 s and 5 s
                ("grey", 3600, "E3E", 0, [20, 20, 61_388_250]),
                ("grey", 3600, "E3E", 2, [20]),
                ("grey", 3600, "TOS", 1, [20]),
            ]
        )
    ]
    put(root / "lvb_val.json", rows)
    return root


def mlvu(root, video):
    """plotQA: A, B, none of the options, and both A and D. count: A."""
    same = ["a cup", "a pen", "a hat", "a cup"]
    tasks = {
        "1_plotQA": [(OPTIONS, "a cup"), (OPTIONS, "a pen"), (OPTIONS, "neither"), (same, "a cup")],
        "4_count": [(OPTIONS, "a cup")],
    }
    for task, rows in tasks.items():
        put(root / "MLVU" / "video" / task / "a.mp4", video)
        about = {"video": "a.mp4", "question": "What falls?", "duration": 6, "question_type": task[2:]}
        put(root / "MLVU" / "json" / f"{task}.json", [about | {"candidates": it, "answer": a} for it, a in rows])
    put(root / "MLVU" / "json" / "9_summary.json", [{"video": "a.mp4", "question": "?", "answer": "Free text."}])
    return root


def nextqa(root, video):
    """CW: A. CH: E. TP: A. TN: B. DC: C, which reads the same as A."""
    for name in ("0001/0123", "1100/456"):
        put(root / "NExTVideo" / f"{name}.mp4", video)
    put(root / "map_vid_vidorID.json", {"0123": "0001/0123", "456": "1100/456"})
    lines = [
        "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4",
        "0123,12,84,56,why did it fall,0,0,CW,wind,rain,none,a cat,a dog",
        "0123,12,84,56,how did it fall,4,1,CH,wind,rain,none,a cat,a dog",
        "456,12,84,56,what came before,0,0,TP,wind,rain,none,a cat,a dog",
        "456,12,84,56,what came after,1,1,TN,wind,rain,none,a cat,a dog",
        "456,12,84,56,how many,2,2,DC,two,one,two,five,six",
    ]
    put(root / "val.csv", "\n".join(lines))
    return root


def reflect_r1(root, video):
    for part, folder in (("short", "short"), ("long", "panda")):
        put(root / part / "a.mp4", video)
        row = {"video_path": f"{folder}/a.mp4", "options": "A) a cup\nof tea\nB) a pen", "answer": "b"}
        put(root / "data" / f"reflect_r1_rl_30k_{part}.json", [row | {"question": "What falls?"}])
    return root
