"""A run that is stopped and resumed ends as an unbroken one does."""

import json
import shutil

import pytest
import torch
from launching import attempt, launcher, run
from scripts import call_with, refusal, weights
from transformers import Trainer

from reflect_r1.cli import train
from reflect_r1.training.checkpoints import checkpoints_in
from reflect_r1.training.tree_trainer import TreeTrainerMixin

LORA = ("--use_peft", "true", "--lora_r", 4, "--lora_dropout", 0.2)


class Stopped(BaseException):
    """As Ctrl-C is."""


def stop(command, *flags, at, owner=TreeTrainerMixin, name="_sum_over_passes"):
    original = getattr(owner, name)

    def stopping(self, *args, **kwargs):
        if self.state.global_step == at:
            raise Stopped
        return original(self, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(owner, name, stopping)
        call_with(command, *flags)


def assert_same_run(broken, unbroken):
    assert torch.equal(weights(broken), weights(unbroken))
    logs = [json.loads((it / "trainer_state.json").read_text())["log_history"] for it in (broken, unbroken)]
    norms = [[(log["step"], log["grad_norm"]) for log in it if "grad_norm" in log] for it in logs]
    assert norms[0] == norms[1] and all(norm > 0 for _, norm in norms[0])
    if (unbroken / "rollouts.jsonl").exists():
        assert (broken / "rollouts.jsonl").read_text() == (unbroken / "rollouts.jsonl").read_text()


@pytest.mark.parametrize(
    ("script", "model", "extra"),
    [
        ("sft", "qwen", ()),
        ("sft", "qwen3", ("--gradient_accumulation_steps", 2)),
        ("sft", "smolvlm", ()),
        ("sft", "qwen", LORA),
        ("sdgrpo", "qwen", ()),
        ("sdgrpo", "qwen", (*LORA, "--load_in_4bit", "true")),
        ("sdgrpo", "adapter", ()),
        ("sdgrpo", "smolvlm", ("--num_iterations", 3)),  # a checkpoint falls due while rollouts are in use
        ("sdgrpo", "qwen3", ("--gradient_accumulation_steps", 2, "--steps_per_generation", 1)),  # epochs end mid-update
    ],
    ids=lambda it: " ".join(map(str, it)) if isinstance(it, tuple) else it,
)
def test_resuming_in_a_later_epoch(flags, models, tmp_path, script, model, extra):
    command = getattr(train, script)
    settings = (*flags(script, models / model), "--max_steps", 6, "--save_steps", 2, *extra)
    call_with(command, *settings, "--output_dir", tmp_path / "unbroken")
    broken = (*settings, "--output_dir", tmp_path / "broken", "--resume_from_checkpoint")
    stop(command, *broken, at=5)
    stop(command, *broken, at=5)
    call_with(command, *broken)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.fixture
def rl(flags, qwen_path):
    return (train.sdgrpo, *flags("sdgrpo", qwen_path), "--max_steps", 4, "--save_steps", 2)


@pytest.mark.parametrize(
    "moment",
    [
        {"at": 1},
        {"at": 2, "owner": Trainer, "name": "_save_rng_state"},
        {"at": 4, "owner": Trainer, "name": "_save_rng_state"},
        {"at": 4, "name": "save_state"},
    ],
    ids=["before any checkpoint", "in the first save", "in a later save", "after the last step"],
)
def test_resuming_after_a_stop_at_an_awkward_moment(rl, tmp_path, moment):
    call_with(*rl, "--output_dir", tmp_path / "unbroken")
    broken = (*rl, "--output_dir", tmp_path / "broken", "--save_total_limit", 1)
    stop(*broken, **moment)
    call_with(*broken, "--resume_from_checkpoint", "true")
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    assert list(checkpoints_in(tmp_path / "broken")) == [4]


def test_a_damaged_checkpoint_is_never_read(rl, tmp_path, capsys):
    call_with(*rl, "--output_dir", tmp_path / "unbroken")
    copy = shutil.copytree(tmp_path / "unbroken", tmp_path / "copy")
    (copy / "checkpoint-4" / "optimizer.pt").write_bytes(b"cut short")
    here = (*rl, "--output_dir", copy, "--resume_from_checkpoint")
    assert "checkpoint-4 is not a whole checkpoint: optimizer.pt" in refusal(capsys, *here, copy / "checkpoint-4")
    assert "checkpoint-4 exists" in refusal(capsys, *here)  # nor is it replaced unasked

    call_with(*here, "--overwrite_output_dir")
    assert_same_run(copy, tmp_path / "unbroken")
    for folder in checkpoints_in(copy).values():
        (folder / "manifest.json").unlink()
    assert "no whole checkpoint" in refusal(capsys, *here, "--overwrite_output_dir")


def test_resuming_into_another_folder_leaves_the_first_alone(rl, tmp_path, capsys):
    first = tmp_path / "first"
    call_with(*rl, "--output_dir", first)
    before = (first / "rollouts.jsonl").read_text().splitlines()
    earlier = ("--resume_from_checkpoint", first / "checkpoint-2")
    assert "checkpoint-4 exists" in refusal(capsys, *rl, "--output_dir", first, *earlier)

    call_with(*rl, "--output_dir", tmp_path / "second", *earlier)
    assert torch.equal(weights(tmp_path / "second"), weights(first))
    assert (tmp_path / "second" / "rollouts.jsonl").read_text().splitlines() == before[len(before) // 2 :]
    assert (first / "rollouts.jsonl").read_text().splitlines() == before


def test_what_would_make_it_another_run_is_refused(rl, protocol_file, tmp_path, capsys):
    run_dir = tmp_path / "run"
    stop(*rl, "--output_dir", run_dir, at=3)
    before = (run_dir / "rollouts.jsonl").read_text()
    for change, message in [
        (("--seed", 1), "`seed` was 42, and is now 1"),
        (("--learning_rate", 1), "`learning_rate` was 0.01"),  # the optimizer's own would be used
        (("--sync_ref_model",), "do not hold the reference"),
        (("--phase", "warmup"), "`phase` was full_chain"),
        (("--dataset_samples", 2), "`dataset_name` has changed"),
        (("--protocol", protocol_file("released")), "`protocol` has changed"),
        (LORA, "`lora_r` was None"),
        (("--model_name_or_path", run_dir / "checkpoint-2"), "which it starts from"),
        (("--resume_from_checkpoint", tmp_path / "typo"), "there is no folder"),
    ]:
        assert message in refusal(capsys, *rl, "--output_dir", run_dir, "--resume_from_checkpoint", *change)
    assert "--resume_from_checkpoint to go on" in refusal(capsys, *rl, "--output_dir", run_dir)
    assert (run_dir / "rollouts.jsonl").read_text() == before


def test_overwriting_leaves_nothing_of_the_earlier_run_to_resume_or_load(rl, tmp_path):
    call_with(*rl, "--output_dir", tmp_path / "run")
    call_with(*rl, "--output_dir", tmp_path / "run", "--overwrite_output_dir", "--max_steps", 2, *LORA)
    assert list(checkpoints_in(tmp_path / "run")) == [2]
    assert [it.name for it in (tmp_path / "run").glob("*.safetensors")] == ["adapter_model.safetensors"]


def test_a_checkpoint_without_an_optimizer_is_refused(rl, tmp_path, capsys):
    settings = (*rl, "--output_dir", tmp_path / "run", "--save_only_model")
    stop(*settings, at=3)
    assert "no optimizer to resume" in refusal(capsys, *settings, "--resume_from_checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize(("script", "config", "ranks"), [("sft", "single_gpu", 1), ("sdgrpo", "zero3", 2)])
def test_sigkill_in_mid_step_and_in_mid_save(flags, qwen_path, data_files, tmp_path, script, config, ranks):
    settings = (*flags(script, qwen_path), "--max_steps", 7, "--save_steps", 2, "--save_total_limit", 1)
    settings += ("--dataset_name", *[data_files[script]] * ranks)  # so that step 4 is within the second epoch

    def command(moment, folder):
        worker = ("tests/kill_worker.py", script, moment, *settings, "--output_dir", tmp_path / folder)
        return (*launcher(config, ranks), *worker, "--resume_from_checkpoint")

    run(*command("never", "unbroken"))
    for moment, left in (("mid_step", [4]), ("mid_save", [4, 6])):
        killed = attempt(*command(moment, "broken"))
        assert killed.returncode and "SIGKILL" in killed.stderr, killed.stderr[-3000:]
        assert list(checkpoints_in(tmp_path / "broken")) == left
    run(*command("never", "broken"))
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_the_best_checkpoint_is_really_loaded_at_the_end(rl, data_files, tmp_path):
    best = ("--load_best_model_at_end", "--metric_for_best_model", "arbitration/accuracy", "--eval_steps", 2)
    call_with(*rl, *best, "--eval_dataset", data_files["sdgrpo"], "--output_dir", tmp_path)
    first, last = map(weights, checkpoints_in(tmp_path).values())  # they tie, so the first stays the best
    assert torch.equal(weights(tmp_path), first) and not torch.equal(first, last)
