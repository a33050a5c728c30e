"""A step of SFT on the three traces of each question, against one pass a trace."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import plain_recipe
import shape
import torch
from rounds import Round, Settings, agreement
from training_sides import PlainPolicy, Stepper, start_alike, trainer_arguments

from reflect_r1 import ReflectSFTConfig, ReflectSFTTrainer
from reflect_r1.protocol.records import write_rollouts

_BATCH = 4  # questions, each about its own video


def rounds(settings: Settings) -> Iterator[Round]:
    lengths, name = (
        replace(shape.SHAPES[settings.shape][2], group_size=1),
        shape.save_model(settings.folder, settings.shape),
    )
    protocol, path = shape.make_protocol(settings.folder, lengths), settings.folder / "traces.jsonl"
    questions = [shape.make_question(settings.folder, lengths, video) for video in range(settings.repeats * _BATCH)]
    traces = [shape.make_group(question, protocol, lengths)[0] for question in questions]
    with open(path, "w") as file:
        write_rollouts(traces, file)
    args = ReflectSFTConfig(**trainer_arguments(settings), per_device_train_batch_size=_BATCH)
    trainer = ReflectSFTTrainer(name, args, path, protocol=protocol)
    stepper, policy = Stepper(trainer), PlainPolicy(name, trainer)

    def backward(rows: range) -> None:
        pictures = plain_recipe.HeldPictures(trainer.library.store)
        by_stage = plain_recipe.make_samples([traces[row] for row in rows], protocol, trainer.backbone, pictures)
        samples = [sample for stage in by_stage for sample in stage]
        labels = sum(len(sample.places) for sample in samples)
        for sample in samples:
            (-plain_recipe.log_probs(policy.model, sample).sum() / labels).backward()

    def plain(rows: range) -> dict[str, torch.Tensor]:
        return {"gradient": policy.step(partial(backward, rows))}

    for first in range(0, len(traces), _BATCH):
        start_alike(trainer.model, policy.model)
        rows = range(first, first + _BATCH)
        yield Round(partial(plain, rows), partial(stepper, *rows), agreement)
