"""The tree pass against the plain recipe."""

from dataclasses import replace

import plain_recipe
import pytest
import torch
from plain_recipe import relative_error, take_gradient
from scripts import Script, nudge, varied_turns

from reflect_r1.backbones.base import Tokens
from reflect_r1.backbones.loading import load_model
from reflect_r1.protocol.frames import Frame
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.rollout.loop import roll_out
from reflect_r1.training.tree_pass import empty_pass, plan_passes

ADVANTAGES = torch.tensor([[1.0, -0.5, -1.5, 0.7], [0.3, 1.2, -1.0, -0.4], [-0.8, 1.5, 0.2, -0.6]])


def group_and_samples(trainer, question):
    protocol, backbone = trainer.protocol, trainer.backbone
    rollouts = roll_out([question], protocol, Script(varied_turns, backbone), trainer.library, 4)
    return rollouts, plain_recipe.make_samples(rollouts, protocol, backbone, trainer.library.store)


@pytest.mark.parametrize(
    ("layout", "settings", "split"),
    [
        ("paper", {}, False),
        ("paper", {"max_tree_tokens": 1500}, True),
        ("paper", {"max_tree_tokens": 1}, True),
        ("paper", {"freeze_vision_tower": True}, False),
        ("released", {}, False),  # arbitration shares no prefix with intuition
        ("released", {"max_tree_tokens": 1500}, True),
    ],
)
def test_log_probs_loss_and_gradient_are_the_plain_recipes(
    model_path, make_trainer, protocol_file, questions, layout, settings, split
):
    trainer = make_trainer(model_path, load_protocol(protocol_file(layout)), **settings)
    nudge(trainer.model).activation_checkpointing_enable({"use_reentrant": False})
    policy, reference = nudge(load_model(model_path)), load_model(model_path)
    for ours, theirs in zip(trainer.model.parameters(), policy.parameters(), strict=True):
        theirs.requires_grad_(ours.requires_grad)
    if settings.get("freeze_vision_tower"):  # a frozen tower is the same in policy and reference
        for model in (trainer.model, policy):
            for module, original in zip(
                *(trainer.backbone.vision_modules(it.model) for it in (model, reference)), strict=True
            ):
                module.load_state_dict(original.state_dict())
    rollouts, samples = group_and_samples(trainer, questions[0])

    batch = trainer.prepare_batch(rollouts, ADVANTAGES)
    loss = trainer.compute_loss(trainer.model, {"batch": batch})
    loss.backward()
    expected_loss = plain_recipe.backward(policy, reference, samples, ADVANTAGES, [0.05, 0.05, 0.005])

    assert (len(batch.passes) > 1) == split
    assert trainer.model.is_activation_checkpointing
    assert loss.item() == pytest.approx(expected_loss, rel=1e-5)
    assert relative_error(take_gradient(trainer.model), take_gradient(policy)) < 1e-5
    with torch.no_grad():
        logps = sum(trainer._run_pass(trainer.model, batch, it)[0] for it in batch.passes)
        for model, actual in ((policy, logps), (reference, batch.ref_logps)):
            for row, sample in zip(actual.flatten(0, 1), (it for stage in samples for it in stage), strict=True):
                torch.testing.assert_close(
                    row[: len(sample.places)], plain_recipe.log_probs(model, sample), rtol=1e-5, atol=0
                )


def test_clipping_acts_in_every_stage(qwen_path, make_trainer, questions):
    trainer = make_trainer(qwen_path, num_iterations=2)
    rollouts, samples = group_and_samples(trainer, questions[0])
    batch = trainer.prepare_batch(rollouts, ADVANTAGES)
    nudge(trainer.model)
    policy, before = nudge(load_model(qwen_path)), load_model(qwen_path)

    loss = trainer.compute_loss(trainer.model, {"batch": batch})
    loss.backward()

    expected = plain_recipe.backward(policy, before, samples, ADVANTAGES, [0.05, 0.05, 0.005], old_policy=before)
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert relative_error(take_gradient(trainer.model), take_gradient(policy)) < 1e-5
    for stage in trainer.protocol.stages:
        assert trainer._metrics["train"][f"{stage}/clip_ratio/region_mean"][0] > 0


def test_splitting_or_an_empty_pass_changes_no_metric(qwen_path, make_trainer, questions):
    logged = []
    for budget in (100_000, 1):
        trainer = make_trainer(qwen_path, max_tree_tokens=budget)
        nudge(trainer.model)
        batch = trainer.prepare_batch(group_and_samples(trainer, questions[0])[0], ADVANTAGES)
        batch.passes += [empty_pass(trainer.backbone)] * (budget == 1)
        loss = trainer.compute_loss(trainer.model, {"batch": batch})
        logged.append({"loss": loss.item()} | {key: value for key, (value,) in trainer._metrics["train"].items()})
    assert logged[0]["verification/kl"] > 0
    assert logged[1] == pytest.approx(logged[0], rel=1e-4)


def test_the_same_question_about_another_video_has_other_log_probs(model_path, make_trainer, questions):
    trainer = make_trainer(model_path)
    # The malformed rollout has no search, so its words and times are the same for both videos.
    rollouts = [group_and_samples(trainer, question)[0][2] for question in questions]
    intuition, verification, _ = trainer.prepare_batch(rollouts, torch.zeros(3, 2)).ref_logps
    assert (intuition[0] - intuition[1]).abs().max() > 1e-4
    torch.testing.assert_close(verification[0], verification[1])


def test_frames_merge_only_if_video_time_size_and_crop_all_agree(backbone):
    frame = Frame("a.mp4", 1.0, (56, 56))
    changes = [{}, {"video": "b.mp4"}, {"time": 1.5}, {"size": (56, 57)}, {"crop": (0, 0, 0.5, 0.5)}]
    frames = [frame, *(replace(frame, **change) for change in changes)]
    (tree_pass,) = plan_passes([Tokens((1, it, 2, 3), (3,)) for it in frames], backbone, 1000)
    assert tree_pass.growth.visuals == frames[1:]


def test_passes_keep_to_the_budget_and_cover_every_label_once(backbone):
    conversations = [Tokens((*range(10), 20 + row % 3, 30 + row, 40, 41), (12, 13)) for row in range(9)]
    passes = plan_passes(conversations, backbone, 20)
    assert [len(it.growth.token_ids) for it in passes] == [20, 20, 20]  # those that share the most stay together
    labels = sorted(place for it in passes for place in zip(it.rows, it.columns, it.labels, strict=True))
    assert labels == [(row, column, 40 + column) for row in range(9) for column in range(2)]


def test_a_model_with_the_tree_enabled_still_masks_padding(model_path, make_trainer):
    inputs = {"input_ids": torch.tensor([[9, 9, 5, 6, 7]]), "attention_mask": torch.tensor([[0, 0, 1, 1, 1]])}
    ours, stock = make_trainer(model_path).model(**inputs), load_model(model_path)(**inputs)
    torch.testing.assert_close(ours.logits[:, 2:], stock.logits[:, 2:])


def test_with_other_ranks_an_empty_pass_runs_the_same_modules_in_order(
    model_path, make_trainer, questions, monkeypatch
):
    """ZeRO-3 hangs otherwise."""
    trainer = make_trainer(model_path)
    batch = trainer.prepare_batch(group_and_samples(trainer, questions[0])[0], ADVANTAGES)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    orders = []
    for module in trainer.model.modules():
        module.register_forward_pre_hook(lambda module, args: orders[-1].append(module))
    for tree_pass in (batch.passes[0], empty_pass(trainer.backbone)):
        orders.append([])
        trainer._run_pass(trainer.model, batch, tree_pass)[0].sum().backward()
        assert all(parameter.grad is not None for parameter in trainer.model.parameters())
        trainer.model.zero_grad()
    assert orders[0] == orders[1]
