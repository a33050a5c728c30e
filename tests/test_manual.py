"""The commands of the manual, on small files in the published layouts."""

import csv
import json
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import layouts
import pytest
from scripts import Script, answer, call_with, noise_video, row_of, write_lines
from servers import serving, teach

from reflect_r1 import load_rollouts
from reflect_r1.cli import evaluate, train
from reflect_r1.cli.main import main
from reflect_r1.protocol.loading import BUILTIN
from reflect_r1.protocol.turns import write_call
from reflect_r1.readers.questions import read_questions
from reflect_r1.training import tree_trainer

PROGRAMS = {"reflect-r1": main, "reflect_r1": main, "evaluate.py": evaluate.main}
PROGRAMS |= {"train_sft.py": train.sft, "train_sdgrpo.py": train.sdgrpo}
# Bash expands the variables and loops, and lists our commands instead of starting them.
LISTING = "set -e\n" + "".join(f"{it}() {{ echo {it} ${{@@Q}}; }}\n" for it in ("python", "accelerate", "reflect-r1"))


def blocks(text, language):
    return [it.removeprefix(language) for it in text.split("```")[1::2] if it.startswith(f"{language}\n")]


def commands(text):
    script = "\n".join(blocks(text, "sh"))
    listed = subprocess.run(["bash", "-c", LISTING + script], capture_output=True, text=True, check=True).stdout
    return list(map(shlex.split, listed.splitlines()))


@pytest.fixture
def follow(models, videos, local_hub, tmp_path, monkeypatch):
    """Runs a page's commands in one process. test_ranks.py and test_recipes.py run the launchers."""
    repository = Path.cwd()
    for folder in ("configs", "examples", "accelerate_configs", "src/reflect_r1/protocol/builtin"):
        shutil.copytree(folder, tmp_path / folder)
    (tmp_path / "data").mkdir()
    for recipe in Path("data").glob("*.yaml"):
        shutil.copy(recipe, tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    published = {
        "lmms-lab/Video-MME": "videomme",
        "longvideobench/LongVideoBench": "longvideobench",
        "MLVU/MVLU": "mlvu",
    }
    local_hub[0].update({id: getattr(layouts, it)(tmp_path / "hub" / it, videos[0]) for id, it in published.items()})
    # Under their own names, so that the commands stay as they are.
    students = ("Qwen/Qwen2.5-VL-7B-Instruct", "Qwen/Qwen2.5-VL-3B-Instruct", "CSDDSFSFSAFSAF/Reflect-R1")
    for name in (*students, "google/siglip-so400m-patch14-384", "google/siglip-base-patch16-224"):
        shutil.copytree(models / ("siglip" if "siglip" in name else "qwen"), name)
    shutil.copytree(models / "smolvlm", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    builtin = tmp_path / "src/reflect_r1/protocol/builtin"
    (builtin / "paper.yaml").write_text((BUILTIN / "paper.yaml").read_text() + "max_turn_tokens: 3\n")
    monkeypatch.setattr("reflect_r1.protocol.loading.BUILTIN", builtin)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def run(*pages, after="", respond=teach, training=()):
        text = "".join((repository / page).read_text() for page in pages)
        with serving(respond) as address:
            for words in commands(re.sub(r"https?://\S+/v1", f"{address}/v1", text[text.index(after) :])):
                start = next(place for place, word in enumerate(words) if word in PROGRAMS)
                assert "--config_file" not in words or Path(words[3]).is_file()
                extra = ("--dataloader_num_workers", 0, *training) * words[start].startswith("train")
                rewards = ("--reward_funcs", "scripts:token_sum") * (words[start] == "train_sdgrpo.py")
                call_with(PROGRAMS[words[start]], *rewards, *words[start + 1 :], *extra)
        for code in blocks(text, "python"):
            exec(code, {})

    return run


@pytest.fixture
def own_questions(follow, questions):
    shutil.copy(questions[0].video, "a.mp4")
    for name in ("train", "test"):
        write_lines(Path(f"{name}.jsonl"), map(row_of, questions))


def test_training_asking_inspecting_and_troubleshooting(follow, own_questions, capsys):
    follow("docs/training.md", "docs/troubleshooting.md", training=("--max_steps", 2))
    assert json.loads(Path("runs/smolvlm/results/metrics.json").read_text())["failed"] == 0
    shutil.copytree("runs/smolvlm/full_chain", "runs/demo/full_chain")
    Path("a.srt").write_text("1\n00:00:00,000 --> 00:00:06,000\nHello\n")
    Path("videos").mkdir()
    shutil.copy("a.mp4", "videos")
    shutil.copy("train.jsonl", "questions.jsonl")
    follow("docs/ask.md", "docs/inspect.md", "docs/files.md")
    assert "Answer: " in capsys.readouterr().out and "<b>verification</b>" in Path("answer.html").read_text()
    assert "<polyline" in Path("rollouts.html").read_text() and len(list(Path("frames").iterdir())) == 4


def test_each_example_trains_evaluates_and_displays(follow, own_questions, questions, monkeypatch):
    def turns(rollout):
        zoom = write_call("closer", "zoom", {"time": rollout.index % 5, "part": "centre"})
        searching = [zoom, answer(("a red cup", "cup of tea or coffee", "pen")[rollout.index % 3])]
        last = [answer("AB"[rollout.index % 2])]
        return {"intuition": searching, "verification": [answer("A")], "arbitration": searching, "audit": last}

    # A random model makes no call, so RL's rollouts follow a script. Evaluation's do not.
    monkeypatch.setattr(tree_trainer, "TransformersEngine", lambda model, vision, _: Script(turns, vision.backbone))
    monkeypatch.setenv("MODEL", "Qwen/Qwen2.5-VL-3B-Instruct")
    write_lines(Path("open.jsonl"), [row_of(it) | {"options": None, "answer": "the red cup"} for it in questions])
    follow("examples/README.md", training=("--max_steps", 1, "--logging_steps", 1))

    runs = {it.name: it for it in Path("runs/examples").iterdir()}
    for run in runs.values():
        assert json.loads((run / "rl/trainer_state.json").read_text())["log_history"][0]["grad_norm"] > 0
        assert json.loads((run / "results/metrics.json").read_text())["failed"] == 0
    taught = load_rollouts(runs["zoom"] / "traces.jsonl")[0].final
    assert taught.imitate and [it.name for it in taught.searches] == ["seek_video_frames", "zoom"]
    assert "cropped" in (runs["zoom"] / "rollouts.html").read_text()
    opened = load_rollouts(runs["open_ended"] / "rl")[:3]
    assert [(it.final.right, it.final.rewards["overlap_reward"]) for it in opened] == [
        (True, 1),
        (False, pytest.approx(2 / 7)),
        (False, 0),
    ]
    assert load_rollouts(runs["fourth_stage"] / "rl")[0].stages["audit"].advantage != 0
    assert "<b>audit</b>" in (runs["fourth_stage"] / "rollouts.html").read_text()
    assert "audit" in json.loads((runs["fourth_stage"] / "results/metrics.json").read_text())["stages"]


@pytest.mark.parametrize("page", [*Path().glob("*.md"), *Path().glob("[de]*/*.md")], ids=str)
def test_links_lead_somewhere(page):
    assert page.read_text().startswith("# ")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def test_from_a_folder_of_videos_to_a_trained_model(follow):
    Path("videos").mkdir()
    for seed in range(5):
        noise_video(f"videos/{seed}.mp4", seed, frames=4)
    follow("docs/data.md", training=("--dtype", "float32"))
    assert [len(read_questions(f"data/{name}.jsonl")) for name in ("train", "test", "hard")] == [4, 1, 4]
    assert all(record.imitate for it in load_rollouts("data/traces.jsonl") for record in it.stages.values())
    assert len(read_questions("data/long/questions.jsonl")) == 8
    for phase in ("sft", "warmup", "full_chain"):
        assert json.loads(Path(f"runs/qlora/{phase}/trainer_state.json").read_text())["log_history"][0]["grad_norm"] > 0
    assert json.loads(Path("runs/qlora/results/metrics.json").read_text())["failed"] == 0


def test_the_recipes_build_both_sets_from_six_sources(follow, tmp_path):
    for seed, name in enumerate(("llava_video", "panda70m", "nextqa", "perception_test", "clevrer", "star"), 10):
        getattr(layouts, name)(Path("data", name), noise_video(tmp_path / "next.mp4", seed))
    held_out = Path("data/nextqa/val.csv").read_text().replace("0123,", "7,").replace("456,", "8,")
    Path("data/nextqa/val.csv").rename("data/nextqa/train.csv")
    for name in ("val", "test"):
        Path(f"data/nextqa/{name}.csv").write_text(held_out)
    for recipe, size in {"cot_90k": 6, "rl_pool": 6, "rl_30k": 4}.items():
        file = Path(f"data/{recipe}.yaml")
        file.write_text(re.sub(r"(?m)^size: \d+", f"size: {size}", file.read_text()))

    follow("data/README.md")
    assert Counter(it.tags["source"] for it in read_questions("data/rl_30k.jsonl")) == {
        "llava_video": 2,
        "panda70m": 1,
        "nextqa": 1,
    }
    assert load_rollouts("data/traces.jsonl") and Path("data/figure8.png").exists()


@pytest.mark.slow
def test_from_the_released_data_to_every_table_and_figure(follow, videos, questions):
    def respond(handler, content):
        status, reply, headers = teach(handler, content)
        return status, json.dumps(reply).replace("a cup", "B").encode(), headers

    layouts.reflect_r1(Path("data/reflect_r1"), videos[0])
    write_lines(Path("data/test.jsonl"), map(row_of, questions))
    follow("docs/reproduce.md", "docs/evaluation.md", after="## Prepare", respond=respond)

    results = [json.loads(it.read_text()) for it in Path("runs").rglob("metrics.json")]
    assert len(results) == 23 and not any(it["failed"] for it in results)
    states = {it.parent: json.loads(it.read_text()) for it in Path("runs/ablations").glob("*/*/trainer_state.json")}
    assert len(states) == 9 and all(it["log_history"][0]["grad_norm"] > 0 for it in states.values())
    for folder in Path("runs/ablations").iterdir():
        assert sum(it["global_step"] for path, it in states.items() if path.parent == folder) == 4

    def measured(table, column):
        rows = csv.DictReader(Path(f"runs/tables/table{table}.csv").read_text().splitlines())
        return [row[column] for row in rows if row["Source"] == "measured"]

    assert measured(1, "Questions")[:3].count("6 / 5 / 7") == 1
    assert sorted(measured(2, "Frames")) == ["0†", "32", "32", "8", "8"]
    assert measured(3, "Questions").count("7 / 6") == 2
    assert measured(4, "Variant") == ["Joint end-to-end", "No verification", "No advantage decoupling", "Full method"]
    assert measured(5, "Variant") == ["No abstention incentive", "No anti-corruption penalty", "Full method"]
    assert len(list(Path("runs/tables").glob("figure[235].png"))) == 3
