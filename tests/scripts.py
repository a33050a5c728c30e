"""Stand-ins for a model, and small helpers that several test files use."""

import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from PIL import Image
from torch.nn.utils import parameters_to_vector

from reflect_r1.backbones.loading import load_model
from reflect_r1.cli.main import main
from reflect_r1.protocol.turns import write_answer, write_call
from reflect_r1.readers.traces import TraceReader
from reflect_r1.rollout.engine import Engine, Reply
from reflect_r1.video.writing import write_video


def call(thought="look", **arguments):
    return write_call(thought, "seek_video_frames", arguments)


def answer(text, thought="so"):
    return write_answer(thought, text)


class Script(Engine):
    """Says `turns(rollout)[stage]` in order, and keeps the requests that it got."""

    def __init__(self, turns, backbone=None):
        self.turns = turns if callable(turns) else lambda rollout: turns
        self.backbone, self.requests = backbone, []
        if backbone:
            self.tiling = backbone.tiling

    def generate(self, requests):
        self.requests += requests
        texts = [self.turns(it.rollout)[it.stage][len(it.rollout.stages[it.stage].turns)] for it in requests]
        return [Reply(text, self.backbone and self.backbone.reply_tokens(text)) for text in texts]


def varied_turns(rollout):
    """A group with every kind of sharing: the same words with other frames, repeats, errors and no evidence."""
    return [
        {
            "intuition": [call(query="a"), answer("A")],
            "verification": [answer("A")],
            "arbitration": [call(query="b", start_time=3), answer("A")],
        },
        {
            "intuition": [call(query="a"), call(query="c", end_time=2), answer("B")],
            "verification": [answer("I don't know")],
            "arbitration": [call(query="b", end_time=-1), call(query="b"), answer("A", "on reflection")],
        },
        {"intuition": ["no tags"], "verification": [answer("C")], "arbitration": [answer("B")]},
        {
            "intuition": [call(query="a"), answer("A")],
            "verification": [answer("B", "other words")],
            "arbitration": [call(query="b", start_time=3), answer("C")],
        },
    ][rollout.index % 4]


class Shadowed(Script):
    """Steers the loop through searches, which a random model never makes, and has an engine answer every turn too."""

    def __init__(self, engine, turns=varied_turns):
        super().__init__(turns, engine.backbone)
        self.engine, self.tokens = engine, []

    def generate(self, requests):
        self.tokens += [reply.token_ids for reply in self.engine.generate(requests)]
        return super().generate(requests)


def noise_video(path, seed=0, frames=12, fps=2, size=(84, 56)):
    """Every frame differs from every other, in large blocks that survive resizing."""
    blocks = np.random.default_rng(seed).integers(0, 256, (frames, 2, 3, 3), np.uint8)
    write_video(path, [Image.fromarray(block).resize(size, Image.Resampling.NEAREST) for block in blocks], fps)
    return str(path)


def call_with(command, *arguments):
    command([str(argument) for argument in arguments])


def refusal(capsys, command, *arguments):
    """The message with which a command turns these arguments down."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        call_with(command, *arguments)
    assert stop.value.code == 2
    return capsys.readouterr().err


def token_sum(completion_ids, **kwargs):
    """Tells a random model's rollouts apart, which the protocol's rewards cannot."""
    return [sum(ids) % 7 for ids in completion_ids]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read_traces(path, protocol=None):
    reader = TraceReader(protocol)
    return [reader.read(place) for place, _ in reader.scan(path)]


def reported(capsys, *arguments):
    """What a command of `reflect-r1 data` prints."""
    capsys.readouterr()
    call_with(main, "data", *arguments)
    return json.loads(capsys.readouterr().out)


def row_of(question):
    return {key: getattr(question, key) for key in ("id", "video", "question", "options", "answer")}


@torch.no_grad()
def nudge(model, scale=0.01, seed=1):
    """Move the weights a little, the same way each time."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        parameter += scale * torch.randn(parameter.shape, generator=generator)
    return model


def weights(folder):
    """A saved model as one vector."""
    return parameters_to_vector(load_model(str(folder)).parameters()).detach()


def save_adapter(base, folder):
    """An adapter that has already learned something."""
    torch.manual_seed(0)
    config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False, task_type="CAUSAL_LM")
    get_peft_model(load_model(str(base)), config).save_pretrained(folder)
