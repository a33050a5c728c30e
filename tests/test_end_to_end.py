"""Real processes, the real scripts and pretrained models."""

import contextlib
import json
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from launching import run
from scripts import write_lines

from reflect_r1 import load_rollouts
from reflect_r1.readers.questions import read_questions

pytestmark = pytest.mark.slow


@pytest.fixture
def from_wheel(tmp_path, monkeypatch):
    """Runs a command of an environment that has the package only as a wheel, in an empty folder."""
    source, venv, home = tmp_path / "source", tmp_path / "venv", tmp_path / "home"
    shutil.copytree(
        ".", source, symlinks=True, ignore=shutil.ignore_patterns(".*", "runs", "data", "build", "*.egg-info")
    )
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", *tmp_path.glob("*.whl"))
    # A plain path lends the libraries, and not the editable install, which is a .pth file there.
    (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    home.mkdir()

    def command(name, *arguments, **environment):
        with contextlib.chdir(home):
            return run(venv / "bin" / name, *arguments, **environment)

    assert command("python", "-c", "import reflect_r1; print(reflect_r1.__file__)").startswith(str(venv))
    return command


def test_the_wheel_runs_the_short_demo_and_searches_and_asks(from_wheel, tmp_path):
    # The demo trains with `accelerate launch -m`.
    # Left to find the device by itself, DeepSpeed prints a warning, which must stay out of the table.
    table = from_wheel("reflect-r1", "demo", "--short", "--output_dir", tmp_path, DS_ACCELERATOR=None)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert table.startswith("### Accuracy") and table.count("\n|") == 5 and "random frames" in table
    assert (metrics["questions"], metrics["failed"]) == (24, 0)
    assert metrics["search_rate"] >= 80  # a short run learns the format, though not the task
    assert len(load_rollouts(tmp_path / "rollouts.jsonl")) == 24
    assert "<img" in (tmp_path / "report.html").read_text()

    question = read_questions(tmp_path / "data" / "test.jsonl")[0]
    found = from_wheel("reflect-r1", "search", question.video, "a circle", "--protocol", "light", "--json")
    assert len(json.loads(found)) == 4
    options = [word for option in question.options for word in ("--option", option)]
    model = ("--model_name_or_path", tmp_path / "full_chain")
    assert "\nAnswer: " in from_wheel("reflect-r1", "ask", question.video, question.question, *options, *model)

    # The manual's command, pointed at this run's folder.
    run(
        *("accelerate", "launch", "--config_file", "accelerate_configs/zero3_cpu.yaml", "train_sdgrpo.py"),
        *("--config", "configs/demo/full_chain.yaml", "--use_cpu", "true", "--max_steps", 2),
        *("--model_name_or_path", tmp_path / "warmup", "--dataset_name", tmp_path / "data" / "rl.jsonl"),
        *("--output_dir", tmp_path / "zero3"),
    )
    sampled = load_rollouts(tmp_path / "zero3" / "rollouts.jsonl")
    assert len(sampled) == 2 * 2 * 32 and any(it.final.found_frames for it in sampled)  # steps, ranks, rollouts


def test_the_smolvlm_recipe_teaches_searching_on_real_footage(clips, tmp_path):
    rows = [json.loads(line) for line in Path("tests/data/clips_train.jsonl").read_text().splitlines()]
    data = write_lines(tmp_path / "questions.jsonl", [row for row in rows if row["video"] == "frog.webm"][:1])
    root, traces = ("--video_root", clips), tmp_path / "traces.jsonl"
    run(
        "reflect-r1",
        "data",
        "synthesize",
        data,
        *root,
        "--protocol",
        "configs/smolvlm/protocol.yaml",
        "--output",
        traces,
    )
    run(
        *("accelerate", "launch", "train_sft.py", "--config", "configs/smolvlm/sft.yaml", "--dataset_name", traces),
        *("--output_dir", tmp_path / "sft", "--max_steps", 14, "--lr_scheduler_type", "constant"),
    )
    run(
        *("accelerate", "launch", "train_sdgrpo.py", "--config", "configs/smolvlm/full_chain.yaml", *root),
        *("--model_name_or_path", tmp_path / "sft", "--dataset_name", data, "--output_dir", tmp_path / "rl"),
        *("--max_steps", 1, "--num_generations", 2, "--per_device_train_batch_size", 2),
    )
    run(
        "python",
        "evaluate.py",
        "--data",
        data,
        *root,
        "--model_name_or_path",
        tmp_path / "rl",
        "--output_dir",
        tmp_path,
    )
    (rollout,) = load_rollouts(tmp_path / "rollouts.jsonl")
    assert rollout.stages["intuition"].found_frames  # it has learned its one trace, and searches by itself
