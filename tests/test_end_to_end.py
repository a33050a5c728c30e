"""Real processes, the real scripts and pretrained models."""

import json
from pathlib import Path

import pytest
from launching import run
from scripts import write_lines

from reflect_r1 import load_rollouts

pytestmark = pytest.mark.slow


def test_the_short_demo_and_the_notebook(tmp_path, capsys):
    # Left to find the device by itself, DeepSpeed prints a warning, which must stay out of the table.
    table = run("reflect-r1", "demo", "--short", "--output_dir", tmp_path, DS_ACCELERATOR=None)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert table.startswith("### Accuracy") and table.count("\n|") == 5 and "random frames" in table
    assert (metrics["questions"], metrics["failed"]) == (24, 0)
    assert metrics["search_rate"] >= 80  # a short run learns the format, though not the task
    assert len(load_rollouts(tmp_path / "rollouts.jsonl")) == 24
    assert "<img" in (tmp_path / "report.html").read_text()

    cells = json.loads(Path("notebooks/inspect_rollouts.ipynb").read_text())["cells"]
    _, *code = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")  # the first sets RUN
    exec("\n".join(code), {"RUN": tmp_path / "full_chain"})
    assert "arbitration: " in capsys.readouterr().out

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
