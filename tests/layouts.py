"""Small benchmarks in their published layouts, with generated videos. Each function fills one folder."""

import json
import shutil

import pyarrow.parquet
from PIL import Image

from reflect_r1.video.writing import write_video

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


def star(root, video):
    """B about the whole video, and A about 2 to 4 s, where the right choice reads "B"."""
    put(root / "Charades_v1_480" / "AB12C.mp4", video)
    rows = [
        {"question_id": id, "question": f"What {id}?", "video_id": "AB12C", "start": start, "end": end, "answer": right}
        | {"choices": [{"choice_id": place, "choice": it} for place, it in enumerate(options)], "situations": {}}
        for id, start, end, options, right in [
            ("Sequence_T1_0", 0, 6.0, OPTIONS, "a pen"),
            ("Prediction_T1_1", 2.0, 4, ["B", "A", "C", "D"], "B"),
        ]
    ]
    put(root / "STAR_train.json", rows)
    return root


def clevrer(root, video):
    put(root / "video_train" / "video_01000-02000" / "video_01007.mp4", video)
    questions = [{"question_type": "descriptive", "answer": "2"}] + [
        {"question_type": "explanatory"}
        | {"choices": [{"choice": it, "answer": "correct" if it in right else "wrong"} for it in options]}
        for options, right in [("xy", "y"), ("xy", "xy"), ("xy", ""), ("x", "x")]
    ]
    questions = [it | {"question_id": number, "question": f"Why {number}?"} for number, it in enumerate(questions)]
    put(root / "train.json", [{"scene_index": 1007, "video_filename": "video_01007.mp4", "questions": questions}])
    return root


def perception_test(root, video):
    rows = {}
    for name, right in (("video_1", 2), ("video_2", 0)):
        put(root / "videos" / f"{name}.mp4", video)
        question = {"id": 0, "question": f"Where in {name}?", "options": OPTIONS[:3], "answer_id": right}
        rows[name] = {"metadata": {"video_id": name, "frame_rate": 2.0}, "mc_question": [question | {"tag": ["a"]}]}
    put(root / "mc_question_train.json", rows)
    put(root / "cut_frame_mapping_train.json", {"video_1": 8, "video_2": -1})
    return root


def llava_video(root, video):
    def row(*texts):
        turns = [{"from": ("human", "gpt")[place % 2], "value": it} for place, it in enumerate(texts)]
        return {"id": "AB12C", "video": "source/AB12C.mp4", "conversations": turns}

    options = "\nA. a cup\nB. a pen\nPlease answer."
    first, second = root / "0_30_s_academic_v0_1", root / "2_3_m_youtube_v0_1"
    put(first / "a_mc_qa.json", [row(f"<image>\nWhat falls?{options}", "B. a pen.", f"And then?{options}", "A.")])
    put(first / "a_oe_qa.json", [row("<image>\nWhat falls?", "A pen falls.")])
    put(first / "a_cap_processed.json", [row("<image>\nDescribe it.", "A pen falls.")])
    put(second / "b_mc_qa.json", [row(f"<image>\nWhat rises?{options}", "A.")])
    for folder in (first, second):
        put(folder / "source" / "AB12C.mp4", video)
    return root


def video_r1(root, video):
    put(root / "STAR" / "AB12C.mp4", video)
    row = {"problem": "What falls?", "data_type": "video", "problem_type": "multiple choice", "data_source": ""}
    row |= {"options": ["A. a cup", "B. a pen"], "solution": "<answer>B</answer>", "path": "./STAR/AB12C.mp4"}
    changes = [{}, {"options": ["A) a cup", "B) a pen"], "solution": "<answer> A </answer>"}]
    changes += [{"data_type": "image"}, {"problem_type": "numerical", "options": []}]
    put(root / "Video-R1-260k.json", [row | it | {"problem_id": number} for number, it in enumerate(changes)])
    return root


def panda70m(root, video):
    put(root / "videos" / "-abcDEF1234.mp4", video)
    spans = "\"[['0:00:00.000', '0:00:02.000'], ['0:00:03.000', '0:00:05.500']]\""
    lines = [f"""{name},url,{spans},"['A cup falls.', ""A man's hat.""]",[]""" for name in ("-abcDEF1234", "gone")]
    put(root / "panda70m_training_2m.csv", "\n".join(["videoID,url,timestamp,caption,matching_score", *lines]))
    return root
