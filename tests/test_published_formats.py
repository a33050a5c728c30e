"""Published data sets, and the commands of docs/reproduce.md on small files in their layouts."""

import json
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest
from scripts import call_with, refusal, write_lines

from reflect_r1.cli import evaluate, train
from reflect_r1.cli.main import main
from reflect_r1.protocol.loading import BUILTIN
from reflect_r1.readers.formats import FORMATS
from reflect_r1.readers.questions import read_questions

OPTIONS = ["a cup", "a pen"]


@pytest.fixture
def data(tmp_path, videos):
    """What the manual's downloads unpack to."""
    root = tmp_path / "data"

    def place(name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return root / name

    def save(name, rows):
        place(name).write_text(json.dumps([{"question": "What falls?", **row} for row in rows]))

    for name in (
        *("reflect_r1/short/a.mp4", "reflect_r1/long/a.mp4", "videomme/data/-x.mp4", "videomme/data/007.mkv"),
        *("mlvu/MLVU/video/1_plotQA/a.mp4", "mlvu/MLVU/video/4_count/a.mp4", "lvb/videos/123.mp4"),
    ):
        shutil.copy(videos[0], place(name))
    for part, folder in (("short", "short"), ("long", "panda")):
        row = {"video_path": f"{folder}/a.mp4", "options": "A) a cup\nof tea\nB) a pen", "answer": "b"}
        save(f"reflect_r1/data/reflect_r1_rl_30k_{part}.json", [row])
    rows = [
        {"question_id": f"1-{n}", "videoID": video, "duration": duration, "task_type": "Counting", "question": "What?"}
        | {"options": ["A. A cup.", "B. A pen."], "answer": answer}
        for n, (video, duration, answer) in enumerate(
            [("-x", "short", "A"), ("-x", "short", "B"), ("007", "long", "A")]
        )
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), place("videomme/videomme/test-00000-of-00001.parquet"))
    for task, answers in (("1_plotQA", ["a cup", "a pen", "a pen", "neither"]), ("4_count", ["a cup"])):
        save(f"mlvu/MLVU/json/{task}.json", [{"video": "a.mp4", "candidates": OPTIONS, "answer": it} for it in answers])
    save("mlvu/MLVU/json/9_summary.json", [{"video": "a.mp4", "answer": "Free text."}])
    row = {"video_path": "123.mp4", "candidates": OPTIONS, "question_category": "S2O"}
    save(
        "lvb/lvb_val.json",
        [{**row, "id": f"u_{n}", "correct_choice": n, "duration_group": 15 + 45 * n} for n in (0, 1)],
    )
    return root


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        (
            "videomme",
            "videomme/videomme/test-00000-of-00001.parquet",
            {"accuracy": 200 / 3, "groups": {"short": 50, "long": 100}},
        ),
        ("mlvu", "mlvu/MLVU/json", {"accuracy": 40, "groups": {"1_plotQA": 25, "4_count": 100}, "m_avg": 62.5}),
        ("longvideobench", "lvb/lvb_val.json", {"accuracy": 50, "groups": {"15": 100, "60": 0}}),
    ],
)
def test_the_score_of_always_saying_a(data, name, path, expected):
    questions = FORMATS[name].read(data / path, None)
    assert all(Path(it.video).is_file() for it in questions)
    predictions = write_lines(data / "p.jsonl", [{"id": it.id, "response": "A"} for it in questions])
    call_with(
        evaluate.main, "--benchmark", name, "--data", data / path, "--predictions", predictions, "--output_dir", data
    )
    assert json.loads((data / "metrics.json").read_text()).items() >= expected.items()


def test_real_rows(samples, tmp_path, capsys):
    questions = FORMATS["longvideobench"].read(samples / "longvideobench" / "lvb_val.json", None)
    assert Counter(it.answer for it in questions) == {"A": 4, "B": 8, "C": 9, "D": 5, "E": 6}
    assert len({it.video for it in questions}) == 30

    questions = {it.id: it for it in FORMATS["mlvu"].read(samples / "mlvu" / "json", None)}
    assert len(questions) == 31 and questions["6_anomaly_reco/5"].answer == "D"  # the last of two equal options
    call_with(main, "data", "convert", samples / "mlvu" / "json", "--format", "mlvu", "--output", tmp_path / "q.jsonl")
    assert Counter(json.loads(capsys.readouterr().out)["left_out"].values()) == {"no_answer": 2, "empty_text": 2}
    converted = read_questions(tmp_path / "q.jsonl")
    assert len(converted) == 27 and all(it == questions[it.id] for it in converted)


def test_a_file_of_another_format_is_named_with_its_row(data, capsys):
    arguments = ("data", "convert", data / "lvb" / "lvb_val.json", "--output", data / "q.jsonl", "--format")
    assert "lvb_val.json, item 1: `videoID` is missing" in refusal(capsys, main, *arguments, "videomme")
    assert "`options` is missing" in refusal(capsys, main, *arguments, "reflect_r1")


def test_the_manuals_commands_from_prepare_to_table_1(data, models, tmp_path, monkeypatch, capsys):
    """In one process. test_ranks.py and test_recipes.py run the launchers."""
    blocks = Path("docs/reproduce.md").read_text().split("## Prepare")[1].split("```")[1::2]
    lines = [line for block in blocks for line in block.replace("\\\n", " ").splitlines()[1:]]
    for folder in ("configs", "accelerate_configs"):
        shutil.copytree(folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    # Under their own names, so that the commands stay as they are.
    for name, small in (("Qwen/Qwen2.5-VL-7B-Instruct", "qwen"), ("google/siglip-so400m-patch14-384", "siglip")):
        shutil.copytree(models / small, name)
    builtin = shutil.copytree(BUILTIN, tmp_path / "builtin")
    (builtin / "paper.yaml").write_text((BUILTIN / "paper.yaml").read_text() + "max_turn_tokens: 3\n")
    monkeypatch.setattr("reflect_r1.protocol.loading.BUILTIN", builtin)

    programs = {"reflect-r1": main, "reflect_r1": main, "evaluate.py": evaluate.main}
    programs |= {"train_sft.py": train.sft, "train_sdgrpo.py": train.sdgrpo}
    for words in map(shlex.split, lines):
        start = next(place for place, word in enumerate(words) if word in programs)
        assert words[0] != "accelerate" or Path(words[3]).is_file()
        quick = ("--dataloader_num_workers", 0) if words[start].startswith("train") else ()
        call_with(programs[words[start]], *words[start + 1 :], *quick)

    (question,) = read_questions("data/rl_long.jsonl")
    assert (question.options, question.answer) == (("a cup\nof tea", "a pen"), "B")
    printed = capsys.readouterr().out
    assert all(f"| {column} " in printed for column in ("arbitration", "short", "long", "M-Avg"))
    results = [json.loads(it.read_text()) for it in sorted(Path("runs/paper").glob("*/metrics.json"))]
    assert [(it["questions"], it["failed"]) for it in results] == [(2, 0), (5, 0), (3, 0)]
