"""Real processes, the real scripts and pretrained models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from plain_recipe import relative_error
from rank_worker import uneven_turns
from scripts import Script, row_of, write_lines
from torch.nn.utils import parameters_to_vector

from reflect_r1 import load_protocol, load_rollouts
from reflect_r1.backbones.loading import load_model
from reflect_r1.synthesis.synthesize import synthesize

pytestmark = pytest.mark.slow
BIN = Path(sys.executable).parent


def run(program, *arguments, **environment):
    done = subprocess.run(
        [BIN / program, *map(str, arguments)], capture_output=True, text=True, timeout=900, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_short_demo_and_the_notebook(tmp_path, capsys):
    table = run("reflect-r1", "demo", "--short", "--output_dir", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert len(table.splitlines()) == 5 and "random frames" in table
    assert (metrics["questions"], metrics["failed"]) == (24, 0)
    assert metrics["search_rate"] >= 80  # a short run learns the format, though not the task
    assert len(load_rollouts(tmp_path / "rollouts.jsonl")) == 24
    assert "<img" in (tmp_path / "report.html").read_text()

    cells = json.loads(Path("notebooks/inspect_rollouts.ipynb").read_text())["cells"]
    _, *code = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")  # the first sets RUN
    exec("\n".join(code), {"RUN": tmp_path / "full_chain"})
    assert "arbitration: " in capsys.readouterr().out


def test_two_uneven_ranks_make_the_update_of_one(qwen_path, protocol_file, questions, tmp_path):
    protocol = protocol_file()
    write_lines(tmp_path / "questions.jsonl", map(row_of, questions))
    synthesize(questions, load_protocol(protocol), Script(uneven_turns), tmp_path / "traces.jsonl")
    worker = ("tests/rank_worker.py", qwen_path, protocol, tmp_path)
    run("python", *worker, 1)
    run("torchrun", "--master_addr", "127.0.0.1", "--nproc_per_node", 2, *worker, 2, OMP_NUM_THREADS="1")

    def weights(path):
        return parameters_to_vector(load_model(str(path)).parameters()).detach()

    for trainer in ("sft", "rl"):
        one, two = (weights(tmp_path / f"{trainer}{ranks}") - weights(qwen_path) for ranks in (1, 2))
        assert relative_error(two, one) < 1e-4
    assert len(load_rollouts(tmp_path / "rl2" / "rollouts.jsonl")) == 8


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
