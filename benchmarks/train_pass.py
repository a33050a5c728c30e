"""Reference, forward and backward of one group: `SDGRPOTrainer` against the plain recipe."""

from collections.abc import Iterator
from functools import partial

import plain_recipe
import shape
import torch
from rounds import Round, Settings, agreement
from training_sides import PlainPolicy, as_rows, start_alike, trainer_arguments

from reflect_r1 import SDGRPOConfig, SDGRPOTrainer
from reflect_r1.backbones.loading import load_model
from reflect_r1.protocol.records import Rollout
from reflect_r1.training.advantages import stage_advantages


def rounds(settings: Settings) -> Iterator[Round]:
    lengths, name = shape.SHAPES[settings.shape][2], shape.save_model(settings.folder, settings.shape)
    protocol = shape.make_protocol(settings.folder, lengths)
    questions = [shape.make_question(settings.folder, lengths, video) for video in range(settings.repeats)]
    trainer = SDGRPOTrainer(
        name, args=SDGRPOConfig(**trainer_arguments(settings)), train_dataset=as_rows(questions), protocol=protocol
    )
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    if settings.checkpointing:
        trainer.model.activation_checkpointing_enable({"use_reentrant": False})
    policy, reference = PlainPolicy(name, trainer).model, load_model(name)
    advantages = stage_advantages(torch.randn(len(protocol.stages), lengths.group_size))

    def plain(samples: list[list[plain_recipe.Sample]]) -> dict[str, torch.Tensor]:
        plain_recipe.backward(policy, reference, samples, advantages, list(trainer.betas.values()))
        return {"gradient": plain_recipe.take_gradient(policy)}

    def ours(rollouts: list[Rollout]) -> dict[str, torch.Tensor]:
        trainer.compute_loss(trainer.model, {"batch": trainer.prepare_batch(rollouts, advantages)}).backward()
        return {"gradient": plain_recipe.take_gradient(trainer.model)}

    for question in questions:
        start_alike(trainer.model, policy)
        rollouts = shape.make_group(question, protocol, lengths)
        # The baseline's tokens and pixels are made here, off the clock. Ours are made on it.
        samples = plain_recipe.make_samples(rollouts, protocol, trainer.backbone, trainer.library.store)
        yield Round(partial(plain, samples), partial(ours, rollouts), agreement)
