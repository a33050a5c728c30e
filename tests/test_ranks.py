"""Two real processes under every shipped accelerate config, against one process."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import yaml
from launching import ON_CPUS, attempt, free_port, launcher, run
from plain_recipe import relative_error
from rank_worker import CASES, uneven_turns
from scripts import Script, row_of, weights, write_lines

from reflect_r1 import load_protocol, load_rollouts
from reflect_r1.cli import evaluate
from reflect_r1.synthesis.filtering import Rule
from reflect_r1.synthesis.synthesize import synthesize
from reflect_r1.video.library import VideoLibrary

pytestmark = pytest.mark.slow
STARTS = {"sft": "qwen", "rl": "qwen", "rl_uneven": "qwen3", "rl_lora": "adapter"}


@pytest.fixture(scope="module")
def inputs(models, protocol_file, questions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name in ("qwen", "qwen3", "adapter"):
        (folder / name).symlink_to(models / name)
    shutil.copy(protocol_file(), folder / "protocol.yaml")
    no_overview = {
        "extends": "protocol.yaml",
        "stages": {"intuition": {"sees_overview": False}},
        "prompts": {"stages": {"intuition": {"user": "{question}"}}},
    }
    (folder / "no_overview.yaml").write_text(yaml.safe_dump(no_overview))
    more = [*questions, *(replace(it, id=f"{it.id}b", question="What rises?", answer="B") for it in questions)]
    for name, count in (("two", 2), ("three", 3), ("four", 4)):
        write_lines(folder / f"{name}.jsonl", map(row_of, more[:count]))
    synthesize(
        questions, load_protocol(protocol_file()), Script(uneven_turns), folder / "traces.jsonl", Rule(balance=False)
    )
    return folder


@pytest.fixture(scope="module")
def alone(inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    run(*launcher("single_gpu", processes=1), "tests/rank_worker.py", inputs, folder, 1, *CASES)
    return folder


def facts(folder, case, rank=0):
    return json.loads((folder / f"{case}.{rank}.json").read_text())


def assert_same_as_alone(together, alone, inputs, case):
    one, ranks = facts(alone, case), [facts(together, case, rank) for rank in range(2)]
    assert [it["world_size"] for it in (one, *ranks)] == [1, 2, 2]
    start = weights(inputs / STARTS[case])
    assert relative_error(weights(together / case) - start, weights(alone / case) - start) < 1e-4
    assert sorted(ranks[0]["sampled"] + ranks[1]["sampled"]) == sorted(one["sampled"])
    for ours, expected in zip(ranks[0]["logs"][:-1], one["logs"][:-1], strict=True):
        for key in expected.keys() - {"step_time", "num_tokens", "entropy", "mean_token_accuracy"}:
            assert key.startswith("seconds/") or ours[key] == pytest.approx(expected[key], rel=2e-3, abs=1e-6), key
    if case != "sft":
        kl = [log["arbitration/kl"] for log in ranks[0]["logs"] if "loss" in log]
        assert kl[0] == 0 < kl[1] and ranks[0]["reference"] == (case != "rl_lora")
        rollouts = load_rollouts(together / case / "rollouts.jsonl")
        assert len(rollouts) == len(load_rollouts(alone / case / "rollouts.jsonl"))
        assert rollouts[0].final.found_frames
    if case == "rl_uneven":
        busy, idle = ranks
        assert len(busy["sampled"]) > len(idle["sampled"]) and busy["passes"][0] > idle["passes"][0]
        assert busy["frames"] > idle["frames"] == 0


@pytest.mark.parametrize(
    ("config", "wrapper", "zero", "offload"),
    [
        ("ddp", "DistributedDataParallel", False, False),
        ("zero2", "DeepSpeedEngine", 2, False),
        ("zero3", "DeepSpeedEngine", 3, False),
        ("zero3_offload", "DeepSpeedEngine", 3, True),
    ],
)
def test_two_ranks_make_the_updates_of_one(inputs, alone, tmp_path, config, wrapper, zero, offload):
    run(*launcher(config), "tests/rank_worker.py", inputs, tmp_path, 2, *CASES, "sick")
    assert [log["skipped_updates"] for log in facts(tmp_path, "sick")["logs"][:-1]] == [1, 0, 0]
    start = weights(inputs / "qwen")
    assert relative_error(weights(tmp_path / "sick") - start, weights(alone / "sft") - start) < 1e-4
    for case in CASES:
        assert [facts(tmp_path, case)[key] for key in ("wrapper", "zero", "offload")] == [wrapper, zero, offload]
        assert (facts(tmp_path, case)["sharded"] > 20) == (zero == 3)
        assert_same_as_alone(tmp_path, alone, inputs, case)


def test_the_slurm_script_joins_two_launchers_as_two_machines(inputs, alone, tmp_path):
    stand_ins = {
        "scontrol": "printf '127.0.0.1\\n127.0.0.1\\n'",
        "srun": 'shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    run(
        *("accelerate_configs/slurm.sh", "--mixed_precision", "no"),
        *("tests/rank_worker.py", inputs, tmp_path, 2, "sft", "rl_uneven"),
        PATH=f"{tmp_path}{os.pathsep}{ON_CPUS['PATH']}",
        SLURM_JOB_NODELIST="node[0-1]",
        SLURM_GPUS_PER_NODE="h100:1",
        SLURM_JOB_ID=str(free_port()),
        OMP_NUM_THREADS="1",
    )
    for case in ("sft", "rl_uneven"):
        assert facts(tmp_path, case, rank=1)["zero"] == 3
        assert_same_as_alone(tmp_path, alone, inputs, case)


def test_evaluation_is_shared_and_gives_one_processs_files(inputs, tmp_path):
    arguments = ["--data", inputs / "three.jsonl", "--model_name_or_path", inputs / "qwen", "--batch_size", 1]
    arguments += ["--protocol", inputs / "protocol.yaml", "--temperature", 1]
    evaluate.main([*map(str, arguments), "--output_dir", str(tmp_path / "one")])
    done = attempt(*launcher("ddp"), "evaluate.py", *arguments, "--output_dir", tmp_path / "two")

    assert done.returncode == 0 and done.stdout.count("ΔAcc") == 1, done.stderr
    assert "2/2" in done.stderr and "3/3" not in done.stderr  # the first rank's progress
    assert sorted(os.listdir(tmp_path / "two")) == sorted(os.listdir(tmp_path / "one"))
    assert load_rollouts(tmp_path / "two" / "rollouts.jsonl") == load_rollouts(tmp_path / "one" / "rollouts.jsonl")
    one, two = (json.loads((tmp_path / it / "metrics.json").read_text()) for it in ("one", "two"))
    assert one["cost"].pop("seconds") > 0 and two["cost"].pop("seconds") > 0
    assert (one["run"].pop("processes"), two["run"].pop("processes")) == (1, 2) and one == two


def test_indexing_is_shared_and_counts_every_ranks_faults(inputs, videos, protocol, tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path / "store"))
    (tmp_path / "bad.mp4").write_text("no")
    paths = (videos[0], tmp_path / "bad.mp4", tmp_path / "copy.mp4", videos[1])
    shutil.copy(videos[0], paths[2])
    done = attempt(*launcher("ddp"), "-m", "reflect_r1", "index", *paths, "--protocol", inputs / "protocol.yaml")

    assert done.returncode and done.stdout.count("Indexed 3 video(s), 36 frames") == 1, done.stderr
    assert done.stderr.count("bad.mp4: cannot be read") == 1 and "2/2" in done.stderr
    library = VideoLibrary(protocol.search)
    monkeypatch.setattr(library.embedder, "embed_video", lambda video: pytest.fail("not in the store"))
    assert len(library.open(videos[1]).embeddings) == 12
