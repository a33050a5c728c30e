"""Everything that can be checked without loading weights. A run and `--dry_run` both begin here."""

from dataclasses import dataclass
from typing import Any

from datasets import Dataset

from reflect_r1.backbones.base import Backbone
from reflect_r1.backbones.loading import load_backbone, resolve_protocol
from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.released_traces import holds_released_traces
from reflect_r1.readers.traces import TraceReader
from reflect_r1.rollout.vllm_engine import require_vllm
from reflect_r1.training.config import SDGRPOConfig
from reflect_r1.training.data import checked_questions, question_dataset, trace_dataset, trace_files
from reflect_r1.training.lora import plan_adapter


@dataclass
class RunInputs:
    """`questions` has one for each row of `dataset`."""

    backbone: Backbone
    protocol: Protocol
    dataset: Dataset
    questions: list[Question]
    eval_questions: list[Question] | None
    peft_config: Any
    quantization_config: Any


def read_inputs(
    model: Any,
    args: Any,
    train_dataset: Any,
    eval_dataset: Any = None,
    processing_class: Any = None,
    protocol: Protocol | None = None,
    peft_config: Any = None,
    quantization_config: Any = None,
) -> RunInputs:
    backbone = load_backbone(model, processing_class)
    files = [] if isinstance(args, SDGRPOConfig) else trace_files(train_dataset, args.dataset_format)
    default = "released" if any(map(holds_released_traces, files)) else "paper"
    protocol = resolve_protocol(model, protocol or args.protocol, default)
    if protocol.vote_temperature:
        raise UserError("A protocol with `vote_temperature` is for evaluate.py, and cannot be trained.")
    adapter = plan_adapter(model, backbone, args, peft_config, quantization_config)
    for name in protocol.tools:
        protocol.tool(name)
    if getattr(args, "use_vllm", False):
        require_vllm()

    eval_dataset = args.eval_dataset if eval_dataset is None else eval_dataset
    if eval_dataset is None and (args.eval_strategy != "no" or args.eval_on_start):
        raise UserError("`eval_steps`, `eval_strategy` and `eval_on_start` need an `eval_dataset`.")
    eval_questions = None if eval_dataset is None else checked_questions(eval_dataset, args.video_root)

    if isinstance(args, SDGRPOConfig):
        questions = checked_questions(
            train_dataset, args.video_root, args.dataset_format, args.dataset_samples, args.seed
        )
        if len(questions) < (needed := args.generation_batch_size // args.num_generations):
            raise UserError(f"One step takes {needed} questions, and there are {len(questions)}. Lower the batch size.")
        dataset = question_dataset(questions)
    else:
        dataset, questions = trace_dataset(files, TraceReader(protocol, args.video_root), args.max_misfit_share)
    return RunInputs(backbone, protocol, dataset, questions, eval_questions, *adapter)
