"""One stage, no searches and 32 frames as images: `SDGRPOTrainer` against TRL's own `GRPOTrainer`."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import shape
import torch
from datasets import Dataset
from rounds import Round, Settings
from scripted import Script
from training_sides import ScriptedTrainer, Stepper, as_rows, trainer_arguments
from transformers import AutoProcessor
from trl import GRPOConfig, GRPOTrainer

from reflect_r1 import SDGRPOConfig, load_protocol
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.records import Rollout, Search
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.stages import Prompts, Protocol

_FRAMES = 32


def rounds(settings: Settings) -> Iterator[Round]:
    lengths, name = shape.SHAPES[settings.shape][2], shape.save_model(settings.folder, settings.shape)
    protocol = _one_stage(shape.make_protocol(settings.folder, lengths))
    questions = [shape.make_question(settings.folder, lengths, video) for video in range(settings.repeats)]
    groups = [shape.make_group(question, protocol, lengths) for question in questions]
    shared = trainer_arguments(settings) | {"beta": 0.05, "loss_type": "grpo", "use_bias_correction_kl": False}
    shared |= dict.fromkeys(("num_generations", "per_device_train_batch_size"), lengths.group_size)
    trainer = ScriptedTrainer(name, args=SDGRPOConfig(**shared), train_dataset=as_rows(questions), protocol=protocol)

    def rewards(number: list[int], **columns: Any) -> list[float]:
        for rollout in (group := groups[number[0]]):
            record = rollout.final
            record.answer = record.response
            record.right = protocol.accepts(rollout.question, record.answer)
            score_rollout(rollout, protocol)
        return [rollout.final.reward for rollout in group]

    processor = AutoProcessor.from_pretrained(name, padding_side="left")
    processor.chat_template = files("trl").joinpath("chat_templates/qwen2_5_vl.jinja").read_text()
    dataset = Dataset.from_list([_row(group[0], trainer) | {"number": at} for at, group in enumerate(groups)])
    args = GRPOConfig(**shared, max_completion_length=lengths.turn_tokens)
    stock = GRPOTrainer(name, rewards, args, dataset, processing_class=processor)
    stock_step, generate = Stepper(stock), stock.model.generate

    def plain(row: int) -> dict[str, torch.Tensor]:
        script = Script(groups[row])
        script.begin_turns([rollout.final.turns[0].token_ids for rollout in groups[row]])
        stock.model.generate = partial(generate, logits_processor=[script])
        return stock_step(row) | {"logits": script.logits}

    yield from trainer.rounds(groups, plain, stock.model)


def _one_stage(scaled: Protocol) -> Protocol:
    """The frames are fetched for the model before its one turn."""
    prompts = Prompts(stages={"answer": scaled.prompts.stages["verification"]})
    search = scaled.search.model_copy(update={"max_frames": _FRAMES})
    return load_protocol("retrieval_32").model_copy(update={"prompts": prompts, "search": search})


def _row(rollout: Rollout, trainer: Any) -> dict[str, Any]:
    """The same prompt and pictures, as TRL takes them. It gets them ready at the model's size, off the clock."""
    protocol, library = trainer.protocol, trainer.library
    found = protocol.tool("seek_video_frames").run(
        library.open(rollout.question.video), {"query": rollout.question.question}
    )
    rollout.final.retrieval = Search(frames=tuple(found.frames), targeted=True)
    prompt = [
        {
            "role": message.role,
            "content": [
                {"type": "text", "text": it} if isinstance(it, str) else {"type": "image"} for it in message.parts
            ],
        }
        for message in conversation(protocol, rollout, "answer")[:-1]
    ]
    return {
        "prompt": prompt,
        "images": [library.store.picture(it, trainer.backbone.tiling.fit(it.size)) for it in found.frames],
    }
