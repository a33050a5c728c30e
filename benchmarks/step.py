"""A whole step of SD-GRPO: rollouts, reference, forward, backward and update, against the plain recipe."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import plain_recipe
import shape
import torch
from rounds import Round, Settings
from scripted import PlainEngine, Script
from training_sides import PlainPolicy, ScriptedTrainer, as_rows, trainer_arguments

from reflect_r1 import SDGRPOConfig, load_protocol
from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.demo.world import make_split
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.questions import read_questions
from reflect_r1.rollout.engine import Sampling
from reflect_r1.rollout.loop import Aids, roll_out, run_stages
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.training.advantages import stage_advantages
from reflect_r1.video.library import VideoLibrary

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def scripted(settings: Settings, layout: str = "paper", **changes: int) -> Iterator[Round]:
    lengths = replace(shape.SHAPES[settings.shape][2], **changes)
    protocol = shape.make_protocol(settings.folder, lengths, layout)
    questions = [shape.make_question(settings.folder, lengths, video) for video in range(settings.repeats)]
    groups = [shape.make_group(question, protocol, lengths) for question in questions]
    return _rounds(settings, shape.save_model(settings.folder, settings.shape), protocol, groups)


def sampled(settings: Settings) -> Iterator[Round]:
    """SmolVLM2's own turns, held to the turn grammar as in `ask`. Few frames keep it within ten minutes."""
    light = load_protocol("light")
    overview, search = (
        light.overview.model_copy(update={"max_frames": 2}),
        light.search.model_copy(update={"max_frames": 1}),
    )
    protocol = light.model_copy(update={"overview": overview, "search": search})
    questions = read_questions(make_split(settings.folder, "benchmark", settings.repeats))
    questions = list({it.video: it for it in questions}.values())
    if settings.video:
        questions = [replace(questions[0], video=str(settings.video.absolute()))]
    library = VideoLibrary(search)
    vision = VisionEncoder(load_backbone(SMOLVLM), library.store)  # not frozen, so it stores no features for our side
    engine = TransformersEngine(load_model(SMOLVLM, dtype=torch.float32), vision, Sampling(temperature=1.0))
    groups = [run_stages([it], protocol, engine, library, 4, Aids(constrain=True)) for it in questions]
    return _rounds(settings, SMOLVLM, protocol, groups, freeze_vision_tower=True)


def _rounds(
    settings: Settings, name: str, protocol: Protocol, groups: list[list[Rollout]], **options: Any
) -> Iterator[Round]:
    size = len(groups[0])
    args = SDGRPOConfig(
        **trainer_arguments(settings), num_generations=size, per_device_train_batch_size=size, **options
    )
    questions = [group[0].question for group in groups]
    trainer = ScriptedTrainer(name, args=args, train_dataset=as_rows(questions), protocol=protocol)
    trainer.library.embedder  # noqa: B018  (both sides search with it, and neither should pay for loading it)
    policy, reference = PlainPolicy(name, trainer), load_model(name, dtype=torch.float32)

    def plain(row: int) -> dict[str, torch.Tensor]:
        script, pictures = Script(groups[row]), plain_recipe.HeldPictures(trainer.library.store)
        engine = PlainEngine(policy.model.eval(), trainer.backbone, pictures, Sampling(temperature=1.0), script)
        rollouts = roll_out([questions[row]], protocol, engine, trainer.library, size)
        for rollout in rollouts:
            score_rollout(rollout, protocol)
        rewards = torch.tensor([[it.stages[stage].reward for it in rollouts] for stage in protocol.stages])
        samples = plain_recipe.make_samples(rollouts, protocol, trainer.backbone, pictures)
        loss = samples, stage_advantages(rewards), list(trainer.betas.values())
        gradient = policy.step(partial(plain_recipe.backward, policy.model, reference, *loss))
        return {"gradient": gradient, "logits": script.logits}

    yield from trainer.rounds(groups, plain, policy.model)
