"""SD-GRPO (Section 3.3): TRL's GRPO loss once for each stage, with that stage's own advantages and KL weight."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from trl import GRPOTrainer
from trl.trainer.utils import use_adapter

from reflect_r1.backbones.attention import enable_tree
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.protocol.statistics import rollout_statistics
from reflect_r1.rollout.engine import Engine, Sampling
from reflect_r1.rollout.loop import roll_out
from reflect_r1.rollout.vllm_engine import VLLMEngine, check_overview_fits, default_model_length
from reflect_r1.training.advantages import stage_advantages
from reflect_r1.training.config import SDGRPOConfig
from reflect_r1.training.data import QuestionCollator, QuestionSource
from reflect_r1.training.micro_batch import MicroBatch
from reflect_r1.training.resuming import SaveBetweenGenerations
from reflect_r1.training.reward_functions import add_user_rewards, protocol_reward, reward_arguments, user_weights
from reflect_r1.training.rollout_log import ROLLOUTS_FILE, RolloutLog
from reflect_r1.training.run_inputs import read_inputs
from reflect_r1.training.timing import TimedEngine
from reflect_r1.training.tree_pass import TreePass, plan_passes
from reflect_r1.training.tree_trainer import TreeTrainerMixin
from reflect_r1.training.wandb_log import WandbRollouts

_TOKEN_METRICS = ("kl", "entropy", "clip_ratio/low_mean", "clip_ratio/high_mean", "clip_ratio/region_mean")


class SDGRPOTrainer(TreeTrainerMixin, GRPOTrainer):
    """Stage-decoupled GRPO on the tree pass.

    Args:
        model: A model, or its folder or Hub id.
        reward_funcs: TRL reward functions, added to the protocol's rewards. Each is called once for each stage.
        args: The settings.
        train_dataset: A question file, several, or rows with its columns.
        eval_dataset: The same. Overrides `args.eval_dataset`.
        protocol: Overrides `args.protocol`.
        kwargs: Passed on to `GRPOTrainer`.
    """

    _buffered_inputs: Any

    def __init__(
        self,
        model: Any,
        reward_funcs: Callable[..., Any] | Sequence[Callable[..., Any]] = (),
        *,
        args: SDGRPOConfig,
        train_dataset: QuestionSource,
        eval_dataset: QuestionSource | None = None,
        processing_class: Any = None,
        protocol: Protocol | None = None,
        peft_config: Any = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        if unused := kwargs.keys() & {"tools", "rollout_func", "environment_factory"}:
            raise UserError(f"`{min(unused)}` does not apply: tools belong to the protocol.")
        user_funcs = [reward_funcs] if callable(reward_funcs) else list(reward_funcs)
        weights = user_weights(user_funcs, args.reward_weights)
        inputs = read_inputs(
            model, args, train_dataset, eval_dataset, processing_class, protocol, peft_config, quantization_config
        )
        self.betas = {name: it.beta if args.beta is None else args.beta for name, it in inputs.protocol.stages.items()}

        args = copy.copy(args)
        args.beta = max(self.betas.values())  # TRL builds a reference model unless this is 0
        args.reward_weights = [1.0, *weights]
        args.vllm_max_model_length = args.vllm_max_model_length or default_model_length(inputs.backbone)
        super().__init__(
            **self._take_inputs(model, args, inputs), reward_funcs=[protocol_reward, *user_funcs], **kwargs
        )
        self.data_collator = QuestionCollator(self.library.store)
        self._set_up_tree()
        if self.ref_model is not None:
            enable_tree(self.ref_model)
        if self.use_vllm:
            check_overview_fits(self.vllm_generation.llm, self.backbone, self.protocol)
        self._rollout_log = RolloutLog(Path(args.output_dir) / ROLLOUTS_FILE if args.save_rollouts else None)
        self.add_callback(SaveBetweenGenerations(self._rollouts_used_up))
        self._wandb = WandbRollouts(list(self.protocol.stages), self.library.store)
        if "wandb" in args.report_to:
            self.add_callback(self._wandb)

    def _rollouts_used_up(self) -> bool:
        return self._step % (self.args.steps_per_generation * self.num_iterations) == 0

    def _run_settings(self) -> dict[str, Any]:
        names = ("phase", "num_generations", "steps_per_generation", "num_iterations", "shuffle_dataset")
        return super()._run_settings() | {name: getattr(self.args, name) for name in names}

    def _progress(self) -> dict[str, int]:
        return {"micro_step": self._step, "rollout_bytes": self._rollout_log.size}

    def _restore_progress(self, progress: dict[str, int]) -> None:
        self._step, self._buffered_inputs = progress.get("micro_step", 0), None
        if self.accelerator.is_main_process:
            self._rollout_log.rewind(progress.get("rollout_bytes", 0))

    def _prepare_inputs(self, questions: list[Question]) -> dict[str, MicroBatch]:
        """Hand out whole groups. TRL's version shuffles single rollouts, which would break up the trees."""
        if self._buffered_inputs is None or self._rollouts_used_up():
            self._buffered_inputs = self._generate_and_score_completions(questions)
        return {"batch": self._buffered_inputs[self._step % self.args.steps_per_generation]}

    def _generate_and_score_completions(self, questions: list[Question]) -> list[MicroBatch]:
        size = self.args.per_device_train_batch_size
        # The sampler repeats each question once for each rollout of its group.
        sampled = self._roll_out(questions[:: self.num_generations])
        rollouts = [sampled[first : first + size] for first in range(0, len(sampled), size)]
        with self.timer.part("waiting"):
            self.accelerator.wait_for_everyone()
        with self.timer.part("rewards"):
            advantages = [self._score(part) for part in rollouts]
        with self.timer.part("reference"):
            batches = list(map(self.prepare_batch, rollouts, advantages, strict=True))

        everyones = gather_object(sampled)
        self.health.note_questions([rollout.error for rollout in everyones[:: self.num_generations]])
        for key, value in rollout_statistics(everyones).items():
            self._metrics["train"][key].append(value)
        if self.accelerator.is_main_process:
            self._rollout_log.add(everyones)
            self._wandb.group = everyones[: self.num_generations]
        return batches

    def _roll_out(self, questions: list[Question]) -> list[Rollout]:
        # The seed comes from the step, so that a resumed run samples what an unbroken one would.
        seed = np.random.SeedSequence([self.args.seed, self._step, self.accelerator.process_index]).generate_state(1)
        sampling = Sampling(self.temperature, self.top_k, self.top_p, self.min_p, int(seed[0]))
        # What the loop spends outside the engine goes on opening videos and searching them.
        with self.timer.part("generation"), self._engine(sampling) as engine, self.timer.part("search"):
            timed = TimedEngine(engine, self.timer)
            # A step of decoding costs about the same for any number of rows, so micro-batches take theirs together.
            together = max(self.args.per_device_train_batch_size, self.args.rollout_batch_size) // self.num_generations
            return [
                rollout
                for first in range(0, len(questions), together)
                for rollout in roll_out(
                    questions[first : first + together], self.protocol, timed, self.library, self.num_generations
                )
            ]

    @contextmanager
    def _engine(self, sampling: Sampling) -> Iterator[Engine]:
        if not self.use_vllm:
            with super()._engine(sampling) as engine:
                yield engine
            return
        # TRL's own `generate` takes no videos, so we do here what it does around it.
        colocated = self.vllm_generation
        colocated.sync_weights()  # also wakes the weights, and clears the prefix and encoder caches
        if self.args.vllm_enable_sleep_mode:
            colocated.llm.wake_up(tags=["kv_cache"])
        yield VLLMEngine(colocated.llm, self.backbone, self.library.store, sampling)
        colocated.sleep()

    def _score(self, rollouts: list[Rollout]) -> Tensor:
        """Record rewards and advantages in the rollouts. Returns `(stages, rollouts)` advantages."""
        for rollout in rollouts:
            rollout.step = self.state.global_step
            score_rollout(rollout, self.protocol, self.args.phase)
        if len(self.reward_funcs) > 1:
            for name in self.protocol.stages:
                values = self._calculate_rewards(*reward_arguments(self.protocol, rollouts, name))
                values = values.split(len(rollouts))[self.accelerator.process_index]  # TRL gathers every rank's
                add_user_rewards(rollouts, name, self.reward_func_names[1:], self.reward_weights[1:], values[:, 1:])

        rewards = torch.tensor([[it.stages[name].reward for it in rollouts] for name in self.protocol.stages])
        by_group = rewards.unflatten(1, (-1, self.num_generations)).transpose(0, 1)
        advantages = stage_advantages(by_group, self.args.advantage_scope, self.scale_rewards == "group")
        advantages = advantages.transpose(0, 1).flatten(1)
        for row, (name, stage) in zip(advantages, self.protocol.stages.items(), strict=True):
            if self.args.phase == "warmup" and stage.warmup == "held":
                row.zero_()  # its KL term alone holds it in place
            for rollout, advantage in zip(rollouts, row.tolist(), strict=True):
                rollout.stages[name].advantage = advantage
        return advantages

    @torch.no_grad()
    def prepare_batch(self, rollouts: list[Rollout], advantages: Tensor) -> MicroBatch:
        """Plan the tree passes, and take the log-probabilities that stay fixed while the policy moves."""
        conversations = [
            self.backbone.labelled_tokens([] if rollout.error else conversation(self.protocol, rollout, name))
            for name in self.protocol.stages
            for rollout in rollouts
        ]
        batch = MicroBatch(
            self._equalize(plan_passes(conversations, self.backbone, self.args.max_tree_tokens)),
            advantages.to(self.accelerator.device),
            max(2, *(len(tokens.labelled) for tokens in conversations)),  # TRL reads a width of 1 as per-sequence
        )

        def logps(model: Any) -> Tensor:
            return torch.stack([self._run_pass(model, batch, it)[0] for it in batch.passes]).sum(dim=0)

        if self.use_vllm:
            batch.take_sampling_logps([it.stages[name] for name in self.protocol.stages for it in rollouts])
        if self.ref_model is not None:
            batch.ref_logps = logps(self.ref_model)
        elif self.args.beta:
            with use_adapter(self.model, "ref" if "ref" in self.model.peft_config else None):
                batch.ref_logps = logps(self.model)
        if self.args.gradient_accumulation_steps % (self.args.steps_per_generation * self.num_iterations):
            batch.old_logps = logps(self.model)  # the weights change before the last use of these rollouts
        return batch

    def _run_pass(self, model: Any, batch: MicroBatch, tree_pass: TreePass) -> tuple[Tensor, Tensor | None]:
        """Log-probabilities and, from the policy, entropies."""
        with self.accelerator.autocast():
            inputs = tree_pass.model_inputs(self.vision, self.accelerator.device, self.args.tree_attention)
            outputs = model(**inputs, fused_lm_head=True)
        entropies = None if outputs.entropy is None else batch.spread(tree_pass, outputs.entropy)
        return batch.spread(tree_pass, outputs.log_probs), entropies

    def compute_loss(
        self, model: Any, inputs: dict[str, MicroBatch], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        """Eq. 4."""
        batch = inputs["batch"]
        measured: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)

        def loss_of(tree_pass: TreePass) -> Tensor:
            logps, entropies = self._run_pass(model, batch, tree_pass)
            assert entropies is not None
            mask = batch.spread(tree_pass, logps.new_ones(1, len(tree_pass.labels)))
            tokens = self.accelerator.reduce(mask.sum(dim=(1, 2)), "sum").tolist()
            losses = []
            for stage, name in enumerate(self.protocol.stages):
                stage_inputs = batch.stage_inputs(stage, logps[stage], entropies[stage], mask[stage])
                loss, metrics = self._stage_loss(model, stage_inputs, self.betas[name])
                losses.append(loss)
                for key in _TOKEN_METRICS:
                    measured[f"{name}/{key}"] += [(value, tokens[stage]) for value in metrics[key] if tokens[stage]]
            if batch.sampling_logps is not None:
                gaps = ((logps.detach() if batch.old_logps is None else batch.old_logps) - batch.sampling_logps) * mask
                gaps = self.accelerator.reduce(gaps.abs().sum(dim=(1, 2)), "sum").tolist()
                for name, gap, count in zip(self.protocol.stages, gaps, tokens, strict=True):
                    measured[f"{name}/sampling_logp_difference"] += [(gap / count, count)] if count else []
            return torch.stack(losses).sum()

        loss = self._sum_over_passes(model, batch.passes, loss_of)
        for key, pairs in measured.items():
            if pairs:
                values, weights = zip(*pairs, strict=True)
                self._metrics["train"][key].append(float(np.average(values, weights=weights)))
        return loss

    def _stage_loss(self, model: Any, inputs: dict[str, Any], beta: float) -> tuple[Tensor, dict[str, list[float]]]:
        """TRL's loss with this stage's KL weight, and the metrics that TRL would have logged."""
        logged, metrics = self._metrics, defaultdict[str, list[float]](list)
        self.beta, self._metrics = beta, {"train": metrics, "eval": metrics}
        try:
            return self._compute_loss(model, inputs), metrics
        finally:
            self.beta, self._metrics = self.args.beta, logged

    def _get_per_token_logps_and_entropies(self, *args: Any, images: Any, **kwargs: Any) -> tuple[Tensor, Tensor, None]:
        # The tree pass has already run. `images` is the one input that TRL's loss hands on to this hook untouched.
        logps, entropies = images
        return logps, entropies, None
