import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from plain_recipe import relative_error, take_gradient
from scripts import Script, nudge, token_sum
from trl import GRPOConfig, GRPOTrainer

from reflect_r1 import SDGRPOConfig, SDGRPOTrainer, load_protocol, load_rollouts
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.stages import Protocol
from reflect_r1.rollout.loop import roll_out
from reflect_r1.training import sdgrpo_trainer
from reflect_r1.training.advantages import stage_advantages
from reflect_r1.training.micro_batch import MicroBatch

STAGES = ["intuition", "verification", "arbitration"]


def saved_rollouts(trainer):
    return load_rollouts(Path(trainer.args.output_dir) / "rollouts.jsonl")


def test_equation_6_on_paper():
    rewards = torch.tensor([[1.0, 0.0, 0.0, 0.0], [3.0, 1.0, 1.0, -1.0], [0.1, 0.1, 0.1, 0.1]])
    # Means 0.25 and 1; sample deviations 0.5 and sqrt(8/3) = 1.63299.
    expected = [[0.75 / 0.5001, *[-0.25 / 0.5001] * 3], [2 / 1.63309, 0, 0, -2 / 1.63309], [0, 0, 0, 0]]
    torch.testing.assert_close(stage_advantages(rewards), torch.tensor(expected))
    assert stage_advantages(rewards, scale=False)[:2].tolist() == [[0.75, -0.25, -0.25, -0.25], [2, 0, 0, -2]]
    assert not stage_advantages(torch.full((1, 7), 1.7)).any()


def test_global_scope_pools_the_stages():
    # Mean 1, sample deviation sqrt(4/3) = 1.15470.
    pooled = stage_advantages(torch.tensor([[2.0, 2.0], [0.0, 0.0]]), "global")
    torch.testing.assert_close(pooled, torch.tensor([[1.0, 1.0], [-1.0, -1.0]]) / 1.1548)


def loss_from_probabilities(trainer, monkeypatch, policy, old, reference, advantages, lengths):
    """The trainer's loss when the model gives these `(stages, rollouts, labels)` probabilities."""
    logps = torch.tensor(policy).log().requires_grad_()
    places = [(row, column) for row, length in enumerate(lengths) for column in range(length)]
    rows, columns = map(list, zip(*places, strict=True))
    tree_pass = sdgrpo_trainer.TreePass(None, [], [0] * len(rows), rows, columns)
    batch = MicroBatch([tree_pass], torch.tensor(advantages), 2, torch.tensor(reference).log(), torch.tensor(old).log())
    monkeypatch.setattr(trainer, "_run_pass", lambda *args: (logps, torch.zeros_like(logps)))
    loss = trainer.compute_loss(trainer.model, {"batch": batch})
    loss.backward()
    return loss.item(), logps.grad


def test_equations_4_and_5_on_paper(qwen_path, make_trainer, monkeypatch):
    old = [[[0.4, 0.4]] * 2] * 3
    policy = [[[0.6, 0.2], [0.6, 0.4]], [[0.4, 0.4], [0.2, 0.4]], [[0.4, 0.4], [0.4, 0.4]]]
    reference = [[[0.6, 0.2], [0.3, 0.4]], [[0.8, 0.4], [0.2, 0.4]], [[0.8, 0.8], [0.4, 0.4]]]
    advantages = [[1.0, -1.0], [0.5, -2.0], [0.0, 3.0]]
    loss, _ = loss_from_probabilities(
        make_trainer(qwen_path), monkeypatch, policy, old, reference, advantages, lengths=[2, 1, 2, 1, 2, 2]
    )
    kl_half, kl_double = 0.5 + math.log(2) - 1, 2 - math.log(2) - 1
    # Ratios 1.5 (clipped to 1.2) and 0.5; then 1.5 with a negative advantage, which is not clipped.
    intuition = ((1.2 + 0.5) / 2 + (-1.5 - 0.05 * kl_half)) / 2
    # Ratio 1 twice; then 0.5 with a negative advantage, clipped to 0.8.
    verification = ((0.5 - 0.05 * kl_double + 0.5) / 2 + 0.8 * -2) / 2
    arbitration = (-0.005 * kl_double + 3) / 2
    assert loss == pytest.approx(-(intuition + verification + arbitration), rel=1e-6)


def test_the_kl_term_stays_finite(qwen_path, make_trainer, monkeypatch):
    tiny, one = [[[1e-40, 1e-40]]] * 3, [[[1.0, 1.0]]] * 3
    loss, gradient = loss_from_probabilities(
        make_trainer(qwen_path), monkeypatch, tiny, tiny, one, [[0.0]] * 3, [2] * 3
    )
    assert loss == pytest.approx(0.105 * (math.exp(10) - 11), rel=1e-4)
    assert not gradient.any()


@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_one_text_stage_gives_trls_own_loss_and_gradient(model_path, make_trainer, questions, tmp_path, temperature):
    protocol = Protocol.model_validate(
        {
            "stages": {"only": {"beta": 0.04}},
            "prompts": {"stages": {"only": {"user": "{question}"}}},
            "max_turn_tokens": 9,
        }
    )
    ours = make_trainer(model_path, protocol, reward_funcs=token_sum, temperature=temperature)
    end = ours.backbone.end_token
    completions = [[5, 6, 7, end], [5, 6, 9, 10, 11, end], [12, end], [13, 14, 15, 16, 17, 18, 19, 20, 21]]
    rollouts = roll_out(questions[:1], protocol, Script({"only": ["x"]}), ours.library, 4)
    for rollout, ids in zip(rollouts, completions, strict=True):
        rollout.final.turns[0].token_ids = tuple(ids)
    prompt = ours.backbone.prompt(conversation(protocol, rollouts[0], "only")[:1])

    class GivenCompletions(GRPOTrainer):
        def _tokenize_prompts(self, prompts):
            return [prompt] * 4, None

        def _generate_single_turn(self, *args):
            return completions, None, None

    args = GRPOConfig(
        str(tmp_path / "trl"), use_cpu=True, bf16=False, report_to="none", beta=0.04, loss_type="grpo",
        use_bias_correction_kl=False, num_generations=4, per_device_train_batch_size=4, temperature=temperature,
    )  # fmt: skip
    rows = [{"prompt": "unused"}] * 4
    theirs = GivenCompletions(
        model_path, token_sum, args, Dataset.from_list(rows), processing_class=ours.backbone.tokenizer
    )
    theirs.current_gradient_accumulation_steps = 1
    for trainer in (ours, theirs):
        nudge(trainer.model).train()

    expected = theirs.compute_loss(theirs.model, theirs._generate_and_score_completions(rows))
    loss = ours.compute_loss(ours.model, {"batch": ours.prepare_batch(rollouts, ours._score(rollouts))})
    (expected + loss).backward()

    assert expected.item() > 1e-5
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5, abs=1e-7)
    assert relative_error(take_gradient(ours.model), take_gradient(theirs.model)) < 1e-5


def test_it_is_a_subclass_that_keeps_trls_loss():
    assert issubclass(SDGRPOTrainer, GRPOTrainer)
    assert SDGRPOTrainer._compute_loss is GRPOTrainer._compute_loss


def test_training_on_sampled_rollouts_raises_a_users_reward(model_path, make_trainer):
    def low_tokens(completion_ids, **kwargs):
        return [sum(token < 300 for token in ids) / len(ids) for ids in completion_ids]

    trainer = make_trainer(model_path, reward_funcs=low_tokens, max_steps=30, learning_rate=1e-2, beta=0.0)
    trainer.train()
    rewards = [sum(log[f"{it}/rewards/low_tokens"] for it in STAGES) / 3 for log in trainer.state.log_history[:-1]]
    assert trainer.ref_model is None
    assert sum(rewards[-3:]) / 3 > rewards[0] + 0.15


def test_logs_and_saved_rollouts(qwen_path, make_trainer, scripted):
    trainer = make_trainer(qwen_path, max_steps=1)
    trainer.train()
    log = trainer.state.log_history[0]
    assert [log[f"{it}/accuracy"] for it in STAGES] == [0.5, 0.25, 0.5]
    assert [log[f"{it}/searches"] for it in STAGES] == [1, 0, 1]
    assert [log[f"{it}/abstentions"] for it in STAGES] == [0, 0.25, 0]
    assert [log[f"{it}/rewards/accuracy"] for it in STAGES] == [0.5, -0.25, 0.25]
    assert [log[f"{it}/rewards/tag"] for it in STAGES] == [0.75, 1, 1]
    assert [log.get(f"{it}/rewards/tool") for it in STAGES] == [0.75, None, 0.75]
    assert (log["fixed"], log["broken"]) == (0.25, 0.25)
    assert all(log[f"{it}/kl"] == log[f"{it}/clip_ratio/region_mean"] == 0 for it in STAGES)

    rollouts = saved_rollouts(trainer)
    assert [(it.step, it.index, it.answer) for it in rollouts] == [(0, 0, "A"), (0, 1, "A"), (0, 2, "B"), (0, 3, "C")]
    for name in STAGES:
        expected = stage_advantages(torch.tensor([[it.stages[name].reward for it in rollouts]]))[0]
        assert [it.stages[name].advantage for it in rollouts] == pytest.approx(expected.tolist())


@pytest.mark.parametrize(
    ("layout", "phase", "learning"),
    [
        ("paper", "warmup", [False, False, True]),
        ("paper", "full_chain", [True] * 3),
        ("released", "warmup", [True] * 3),
    ],
)
def test_which_stages_learn_in_each_phase(qwen_path, make_trainer, protocol_file, scripted, layout, phase, learning):
    trainer = make_trainer(qwen_path, load_protocol(protocol_file(layout)), max_steps=1, phase=phase)
    trainer.train()
    assert [trainer.state.log_history[0][f"{it}/nonzero_advantages"] > 0 for it in STAGES] == learning


def test_groups_in_one_batch_are_normalised_apart(qwen_path, make_trainer):
    def by_question(id, rollout, **kwargs):
        return [100.0 * (name == "q1") + it.index for name, it in zip(id, rollout, strict=True)]

    trainer = make_trainer(
        qwen_path, reward_funcs=by_question, per_device_train_batch_size=8, max_steps=1, scale_rewards="none"
    )
    trainer.train()
    assert [it.final.advantage for it in saved_rollouts(trainer)] == pytest.approx([-1.5, -0.5, 0.5, 1.5] * 2)


def test_accumulating_two_groups_equals_one_batch_of_both(qwen_path, make_trainer, scripted):
    norms = []
    for settings in ({"per_device_train_batch_size": 8}, {"gradient_accumulation_steps": 2, "max_tree_tokens": 1500}):
        trainer = make_trainer(qwen_path, max_steps=1, **settings)
        trainer.train()
        norms.append(trainer.state.log_history[0]["grad_norm"])
    assert norms[0] == pytest.approx(norms[1], rel=1e-5)


def test_a_users_reward_is_called_per_stage_and_weighted(qwen_path, make_trainer, scripted):
    def brief(prompts, completions, stage, answer, **kwargs):
        assert prompts[0][-1]["role"] == "user" and answer[0] == "A"
        return [len(turns) if name == "arbitration" else None for turns, name in zip(completions, stage, strict=True)]

    plain = make_trainer(qwen_path, max_steps=1)
    plain.train()
    trainer = make_trainer(qwen_path, reward_funcs=[brief], reward_weights=[-0.5], max_steps=1)
    trainer.train()
    before, after = saved_rollouts(trainer)[1], saved_rollouts(trainer)[5]
    assert after.final.rewards["brief"] == 5 and "brief" not in after.stages["intuition"].rewards
    assert after.final.reward == pytest.approx(before.final.reward - 2.5)


def test_rollouts_are_reused_for_several_updates(qwen_path, make_trainer, scripted):
    trainer = make_trainer(qwen_path, num_iterations=2, max_steps=2, learning_rate=1e-2)
    trainer.train()
    assert len(saved_rollouts(trainer)) == 4
    assert all(trainer.state.log_history[1][f"{it}/clip_ratio/region_mean"] > 0 for it in STAGES)


def test_lora_takes_its_reference_from_the_model_without_the_adapter(qwen_path, make_trainer, scripted):
    trainer = make_trainer(
        qwen_path, peft_config=LoraConfig(target_modules=["q_proj"]), max_steps=2, learning_rate=1e-2
    )
    trainer.train()
    first, second, _ = trainer.state.log_history
    assert first["arbitration/kl"] == 0 < second["arbitration/kl"]


def test_a_frozen_tower_stays_put_and_its_features_are_kept(model_path, make_trainer, scripted, monkeypatch):
    trainer = make_trainer(model_path, freeze_vision_tower=True, max_steps=2, learning_rate=1e-2)
    trainer.train()
    moved = {
        name for (name, new), old in zip(trainer.model.named_parameters(), trainer.ref_model.parameters(), strict=True)
        if not torch.equal(new, old)
    }  # fmt: skip
    assert moved and not any("vis" in name or "connector" in name for name in moved)

    again = make_trainer(model_path, freeze_vision_tower=True, max_steps=2)
    monkeypatch.setattr(again.backbone, "encode", lambda *args: pytest.fail("encoded a stored frame"))
    again.train()


def test_a_checkpoint_hands_its_protocol_to_the_next_phase(qwen_path, make_trainer, protocol, tmp_path):
    make_trainer(qwen_path).save_model(str(tmp_path / "saved"))
    assert make_trainer(str(tmp_path / "saved"), protocol=None).protocol == protocol
    assert "tree" not in json.dumps(json.loads((tmp_path / "saved" / "config.json").read_text()))


def test_unreadable_videos_are_named_at_the_start_and_skipped_in_a_run(
    qwen_path, make_trainer, questions, tmp_path, scripted
):
    lost = replace(questions[0], id="lost", video=str(tmp_path / "lost.mp4"))
    with pytest.raises(UserError, match=r"question lost: .*lost\.mp4"):
        make_trainer(qwen_path, questions=[questions[1], lost])

    shutil.copy(questions[0].video, lost.video)
    trainer = make_trainer(qwen_path, questions=[lost, questions[1]], reward_funcs=token_sum, max_steps=2)
    Path(lost.video).write_bytes(b"damaged")
    trainer.train()
    logs = sorted((log["failed"], log["grad_norm"] > 0) for log in trainer.state.log_history[:2])
    assert logs == [(0, True), (1, False)]


def test_a_model_that_never_answers_is_reported(qwen_path, make_trainer, caplog):
    make_trainer(qwen_path, max_steps=3).train()
    assert "No stage has ended in an answer" in caplog.text and "train_sft.py" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"phase": "stage_1"},
        {"advantage_scope": "batch"},
        {"scale_rewards": "batch"},
        {"per_device_train_batch_size": 4},
        {"loss_type": "dapo"},
        {"vllm_mode": "server", "use_vllm": True},
        {"vllm_tensor_parallel_size": 2, "use_vllm": True},
        {"top_p": 0.9, "use_vllm": True},
        {"tree_attention": "flash"},
        {"max_completion_length": 64},
        {"temperature": 0.0},
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(settings, tmp_path):
    with pytest.raises(UserError, match=next(iter(settings))):
        SDGRPOConfig(str(tmp_path), **settings)


@pytest.mark.parametrize(
    "settings", [{"bf16": True}, {"model_init_kwargs": {"dtype": "bfloat16"}}], ids=["mixed", "pure"]
)
def test_a_whole_step_in_bfloat16(model_path, make_trainer, protocol_file, settings):
    protocol = load_protocol(protocol_file(prompts=str(Path("configs/demo/prompts.yaml").absolute())))
    trainer = make_trainer(model_path, protocol, reward_funcs=token_sum, max_steps=1, **settings)
    trainer.train()
    log = trainer.state.log_history[0]
    assert 0 < log["grad_norm"] < math.inf
    assert all(log[f"{it}/kl"] < 1e-4 for it in STAGES)  # policy and reference run in the same precision


def test_trls_own_tools_are_refused_rather_than_ignored(qwen_path, tmp_path):
    with pytest.raises(UserError, match="`tools` does not apply"):
        SDGRPOTrainer(qwen_path, args=SDGRPOConfig(str(tmp_path)), train_dataset=[], tools=[print])
