"""What the SFT and SD-GRPO trainers share: a protocol, a loss made of tree passes, and evaluation by rollouts."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.trainer import TRAINING_ARGS_NAME
from trl.models.utils import unwrap_model_for_generation
from xxhash import xxh3_64_hexdigest

from reflect_r1.backbones.attention import enable_tree, headless
from reflect_r1.backbones.loading import checkpoint_identity
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.errors import UserError
from reflect_r1.files import write_whole
from reflect_r1.protocol.loading import CHECKPOINT_FILE, load_protocol, save_protocol
from reflect_r1.protocol.statistics import rollout_statistics
from reflect_r1.ranks import pool
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.rollout.engine import Engine, Sampling
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.training.data import QuestionSource, checked_questions
from reflect_r1.training.health import HealthMixin, HealthWatch, spoiled_unless_finite
from reflect_r1.training.lora import finish_adapter, model_arguments, widen_adapter
from reflect_r1.training.resuming import ResumingMixin
from reflect_r1.training.run_inputs import RunInputs
from reflect_r1.training.timing import StepTimer
from reflect_r1.training.tree_pass import TreePass, empty_pass
from reflect_r1.video.library import VideoLibrary

_GATHER_ON_SAVE = "stage3_gather_16bit_weights_on_model_save"


class TreeTrainerMixin(HealthMixin, ResumingMixin):
    """Goes before a TRL trainer among a class's bases."""

    _metrics: dict[str, Any]
    add_callback: Callable[..., None]
    callback_handler: Any
    control: Any
    log: Callable[..., None]
    model_wrapped: Any

    def _take_inputs(self, model: Any, args: Any, inputs: RunInputs) -> dict[str, Any]:
        """Call before TRL's constructor. Returns arguments for it."""
        self.backbone, self.protocol, self.eval_questions = inputs.backbone, inputs.protocol, inputs.eval_questions
        # One process trains on one GPU. With more in sight, TRL would spread the model over them, or refuse.
        args._n_gpu = min(args.n_gpu, 1)
        if isinstance(model, str):
            args.model_init_kwargs = {"device_map": None, **(args.model_init_kwargs or {})}
        if args.deepspeed_plugin:  # without this, ZeRO-3 saves only shards, which no later phase can load
            args.deepspeed_plugin.deepspeed_config["zero_optimization"][_GATHER_ON_SAVE] = True
        self.library = VideoLibrary(self.protocol.search, args.device)
        asked = json.dumps([(it.id, it.question, it.options, it.answer, it.start, it.end) for it in inputs.questions])
        self._data_identity = {"rows": len(inputs.questions), "digest": xxh3_64_hexdigest(asked.encode())}
        self._start = model if isinstance(model, str) else None
        return {
            **model_arguments(model, args, inputs.peft_config, inputs.quantization_config),
            "args": args,
            "train_dataset": inputs.dataset,
            "eval_dataset": inputs.dataset.select([]) if self.eval_questions else None,  # the Trainer wants some
            "processing_class": self.backbone.processor,
        }

    def _set_up_tree(self) -> None:
        """Call after TRL's constructor."""
        self.vision = VisionEncoder(self.backbone, self.library.store)
        enable_tree(self.model)
        widen_adapter(self.model)
        if self.args.freeze_vision_tower:
            tower = self.backbone.vision_modules(headless(self.model))
            # peft makes all of an adapter trainable again whenever TRL switches to the reference and back.
            if any("lora_" in name for module in tower for name, _ in module.named_parameters()):
                raise UserError("`freeze_vision_tower` cannot be used with an adapter that has layers in the tower.")
            self.vision.freeze(headless(self.model))
        self.timer = StepTimer(lambda key, value: self._metrics["train"][key].append(value), self.args.device)
        self.add_callback(self.timer)
        self.health = HealthWatch(self.args.max_failed_videos, self.args.fp16)
        self.add_callback(self.health)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        with self.timer.part("data"):
            return super().get_batch_samples(*args, **kwargs)  # type: ignore[misc]

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        with self.timer.part("policy"):
            return super().training_step(*args, **kwargs)  # type: ignore[misc]

    def _equalize(self, passes: list[TreePass]) -> list[TreePass]:
        """Add empty passes until every rank has as many, since each pass runs collectives."""
        with self.timer.part("waiting"):
            counts = self.accelerator.gather(torch.tensor([len(passes)], device=self.accelerator.device))
        return passes + [empty_pass(self.backbone) for _ in range(max(1, int(counts.max())) - len(passes))]

    def _sum_over_passes(self, model: Any, passes: list[TreePass], loss_of: Callable[[TreePass], Tensor]) -> Tensor:
        """The total loss. Every pass but the last is already backpropagated, so only one is in memory at a time."""
        total: Tensor | float = 0.0
        for tree_pass in passes[:-1]:
            with self._accumulating(model):
                loss = spoiled_unless_finite(loss_of(tree_pass))
                if loss.requires_grad:
                    self.accelerator.backward(loss, **({"scale_wrt_gas": False} if self.is_deepspeed_enabled else {}))
            total += loss.detach()
        return total + spoiled_unless_finite(loss_of(passes[-1]))

    @contextmanager
    def _accumulating(self, model: Any) -> Iterator[None]:
        # With `sync_gradients` on, a backward pass under DeepSpeed also steps the optimizer.
        syncing, self.accelerator.sync_gradients = self.accelerator.sync_gradients, False
        try:
            with nullcontext() if self.is_deepspeed_enabled else self.accelerator.no_sync(model):
                yield
        finally:
            self.accelerator.sync_gradients = syncing

    @contextmanager
    def _engine(self, sampling: Sampling) -> Iterator[Engine]:
        """An engine with the current weights. All ranks enter together, and may then take any number of turns."""
        checkpointing, was_training = self.args.gradient_checkpointing_kwargs, self.model.training
        with unwrap_model_for_generation(
            self.model_wrapped, self.accelerator, gradient_checkpointing_kwargs=checkpointing
        ) as model:
            yield self._make_engine(model.eval(), sampling)
            model.train(was_training)

    def _make_engine(self, model: Any, sampling: Sampling) -> Engine:
        return TransformersEngine(model, self.vision, sampling)

    def evaluate(
        self, eval_dataset: QuestionSource | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Answer each question once, greedily, as evaluate.py does. Logs and returns the averages of each stage."""
        questions = self.eval_questions
        if eval_dataset is not None:
            questions = checked_questions(eval_dataset, self.args.video_root)
        if not questions:
            raise UserError("There is no `eval_dataset` to evaluate on.")
        protocol, size = self.protocol.for_evaluation(), self.args.per_device_eval_batch_size
        self.model.eval()  # TRL's `log` tells evaluation from training by this
        with self._engine(Sampling()) as engine:
            batches = list(roll_out_in_batches(questions, protocol, engine, self.library, size))
        rollouts = [rollout for batch in pool(batches) for rollout in batch]
        # Unlike in training logs, a question whose video failed stays in the denominator.
        accuracies = {
            f"{name}/accuracy": sum(it.stages[name].right for it in rollouts) / len(rollouts)
            for name in protocol.stages
        }
        metrics = {f"{metric_key_prefix}_{key}": it for key, it in (rollout_statistics(rollouts) | accuracies).items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _run_settings(self) -> dict[str, Any]:
        adapter = getattr(self.model, "peft_config", {}).get("default")
        return super()._run_settings() | {
            "dataset_name": self._data_identity,
            "model_name_or_path": self._start_identity,
            "freeze_vision_tower": self.args.freeze_vision_tower,
            "lora_r": getattr(adapter, "r", None),
            "zero_stage": getattr(self.args.deepspeed_plugin, "zero_stage", None),
        }

    @cached_property
    def _start_identity(self) -> dict[str, str | None]:
        """The model that a run starts from is its KL reference, or its adapter's base."""
        return {"digest": self._start and checkpoint_identity(self._start)}

    def check_resumable(self, checkpoint: Path) -> dict[str, int]:
        progress = super().check_resumable(checkpoint)
        if load_protocol(checkpoint / CHECKPOINT_FILE) != self.protocol:
            raise UserError(f"Cannot resume from {checkpoint}: `protocol` has changed from its {CHECKPOINT_FILE}.")
        if getattr(self.args, "sync_ref_model", False):
            raise UserError("A run with `sync_ref_model` cannot be resumed: checkpoints do not hold the reference.")
        return progress

    def _send_telemetry(self) -> None:
        """TRL reports each run's model family and hardware to the Hub. We send nothing that was not asked for."""

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        try:
            self._save_whole(Path(output_dir or self.args.output_dir), state_dict)
        except ValueError as error:  # which under DeepSpeed would make the Trainer save again, with no weights
            raise OSError(str(error)) from error

    def _save_whole(self, folder: Path, state_dict: Any) -> None:
        if self.args.should_save:
            save_protocol(self.protocol, folder)
        super()._save(str(folder), state_dict)  # type: ignore[misc]
        if self.args.should_save:
            finish_adapter(self.model, folder)
            # The Trainer pickles its settings, with any Hub token in them.
            (folder / TRAINING_ARGS_NAME).unlink(missing_ok=True)
            with write_whole(folder / "training_args.json") as file:
                json.dump(self.args.to_dict(), file, indent=2, default=str)
