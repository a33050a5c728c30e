"""Three stages for three questions a video, as evaluate.py runs them, against each turn from scratch."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import plain_recipe
import shape
import torch
from rounds import Round, Settings, agreement
from scripted import OurEngine, PlainEngine, Script

from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.protocol.records import Rollout
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.rollout.engine import Sampling
from reflect_r1.video.library import VideoLibrary

_VIDEOS, _QUESTIONS, _BATCH_SIZE = 4, 3, 8


def rounds(settings: Settings) -> Iterator[Round]:
    lengths, name = (
        replace(shape.SHAPES[settings.shape][2], group_size=1),
        shape.save_model(settings.folder, settings.shape),
    )
    protocol, backbone = shape.make_protocol(settings.folder, lengths), load_backbone(name)
    library, stock, model = VideoLibrary(protocol.search), load_model(name), load_model(name)
    library.embedder  # noqa: B018  (both sides search with it, and neither should pay for loading it)

    def answer(engine: OurEngine | PlainEngine, rollouts: list[Rollout]) -> dict[str, torch.Tensor]:
        list(roll_out_in_batches([it.question for it in rollouts], protocol, engine, library, _BATCH_SIZE))
        return {"logits": engine.script.logits}

    for first in range(0, settings.repeats * _VIDEOS, _VIDEOS):
        rollouts = [
            shape.make_group(shape.make_question(settings.folder, lengths, video, it), protocol, lengths, 2 * it)[0]
            for video in range(first, first + _VIDEOS)
            for it in range(_QUESTIONS)
        ]
        plain = PlainEngine(stock, backbone, plain_recipe.HeldPictures(library.store), Sampling(), Script(rollouts))
        ours = OurEngine(model, VisionEncoder(backbone, library.store), Sampling(), Script(rollouts))
        yield Round(partial(answer, plain, rollouts), partial(answer, ours, rollouts), agreement)
