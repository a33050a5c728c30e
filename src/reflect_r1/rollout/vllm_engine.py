"""Generation with vLLM, which is an optional extra. It gets our tokens and our pixels, and must agree on the prompt."""

import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from xxhash import xxh3_128_hexdigest

from reflect_r1.backbones.adapters import read_adapter
from reflect_r1.backbones.base import Backbone, Unit
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import Message
from reflect_r1.protocol.frames import Overview, Visual
from reflect_r1.protocol.grammar import TurnGrammar
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import world_size
from reflect_r1.rollout.engine import Reply, Sampling, TurnRequest
from reflect_r1.rollout.model_engine import ModelEngine
from reflect_r1.video.store import FrameStore

_NEVER = -100.0  # the lowest bias that vLLM takes


def require_vllm() -> None:
    if find_spec("vllm") is None:
        raise UserError("`use_vllm` needs vLLM and a GPU. Install it with: pip install -e '.[vllm]'")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")  # it would report this machine and model to its makers


def default_model_length(backbone: Backbone) -> int:
    """Enough for the paper's longest rollout. vLLM does not start without room for a sequence of this length."""
    return min(backbone.max_tokens, 65_536)


@dataclass(frozen=True)
class VLLMSettings:
    """For evaluation. In training, TRL starts vLLM."""

    gpu_memory_utilization: float = 0.8  # the search model needs some of the rest
    max_model_length: int | None = None

    def start(self, name: str, backbone: Backbone) -> Any:
        if read_adapter(name):
            raise UserError(f"{name} is an adapter. Run `reflect-r1 merge` on it to use it with vLLM.")
        require_vllm()
        from vllm import LLM

        return LLM(
            model=name,
            structured_outputs_config={"backend": "guidance"},  # the grammars are llguidance's
            gpu_memory_utilization=self.gpu_memory_utilization,
            max_model_len=self.max_model_length or default_model_length(backbone),
            **({"distributed_executor_backend": "external_launcher"} if world_size() > 1 else {}),
        )


def check_overview_fits(llm: Any, backbone: Backbone, protocol: Protocol) -> None:
    """vLLM would refuse the first long video, which may come hours into a run."""
    room = llm.llm_engine.input_processor.mm_encoder_cache_size
    needed = min(protocol.overview.max_tokens, llm.llm_engine.model_config.max_model_len)
    if backbone.tiling.fixed_tokens is None and room < needed:
        raise UserError(
            f"vLLM takes videos of up to {room} tokens with this checkpoint, and an overview may have {needed}. Lower "
            "the protocol's `overview.max_tokens`, or raise the largest picture size in the checkpoint's processor."
        )


class VLLMEngine(ModelEngine):
    def __init__(self, llm: Any, backbone: Backbone, store: FrameStore, sampling: Sampling | None = None) -> None:
        super().__init__(backbone, sampling, min(backbone.max_tokens, llm.llm_engine.model_config.max_model_len))
        self.llm, self.store = llm, store
        self._media: dict[Visual, tuple[Any, str]] = {}
        # The head may have spare rows that stand for no token.
        spare = range(len(backbone.tokenizer), backbone.config.get_text_config().vocab_size)
        self._bias = dict.fromkeys([*backbone.vision_tokens, *spare], _NEVER)

    def use(self, sampling: Sampling) -> None:
        super().use(sampling)
        self._seeds = random.Random(sampling.seed)

    def forget(self, keep_overview: bool = False) -> None:
        self._media = {key: it for key, it in self._media.items() if keep_overview and isinstance(key, Overview)}

    def _complete(self, requests: Sequence[TurnRequest], prompts: list[list[Unit]], limits: list[int]) -> list[Reply]:
        outputs = self.llm.generate(
            [self._prompt(request.messages) for request in requests],
            [self._sampling_params(limit, it.grammar) for limit, it in zip(limits, requests, strict=True)],
            use_tqdm=False,
        )
        replies = []
        for request, prompt, output in zip(requests, prompts, outputs, strict=True):
            self._check_prompt(self.backbone.token_ids(prompt), output.prompt_token_ids, request)
            (sample,) = output.outputs
            logprobs = [
                choices[token].logprob for token, choices in zip(sample.token_ids, sample.logprobs, strict=True)
            ]
            replies.append(self._reply(sample.token_ids, logprobs))
        return replies

    def _prompt(self, messages: Sequence[Message]) -> dict[str, Any]:
        token_ids, data, ids = [], dict[str, list[Any]](), dict[str, list[str]]()
        for unit in self.backbone.prompt(messages, expand=False):
            if isinstance(unit, int):
                token_ids.append(unit)
                continue
            modality, placeholder = self.backbone.placeholder(unit)
            if unit not in self._media:
                self._media[unit] = self._load(unit)
            token_ids.append(placeholder)
            data.setdefault(modality, []).append(self._media[unit][0])
            ids.setdefault(modality, []).append(self._media[unit][1])
        if not data:
            return {"prompt_token_ids": token_ids}
        return {
            "prompt_token_ids": token_ids,
            "multi_modal_data": data,
            "multi_modal_uuids": ids,
            "mm_processor_kwargs": dict(self.backbone.processor_options),
        }

    def _load(self, visual: Visual) -> tuple[Any, str]:
        """The picture as vLLM takes it, and an id that changes exactly when it does. vLLM's caches go by that id."""
        (pixels,), digest = self.backbone.pixels([visual], self.store), self.store.digest(visual)
        if not isinstance(visual, Overview):
            return pixels, digest
        metadata = {**self.backbone.video_metadata(visual), "do_sample_frames": False}
        return (pixels, metadata), xxh3_128_hexdigest(f"{digest} {metadata}".encode())

    def _sampling_params(self, limit: int, grammar: TurnGrammar | None = None) -> Any:
        from vllm import SamplingParams
        from vllm.sampling_params import StructuredOutputsParams

        return SamplingParams(
            temperature=self.sampling.temperature,
            top_k=self.sampling.top_k,
            top_p=self.sampling.top_p,
            min_p=self.sampling.min_p or 0.0,
            seed=self._seeds.getrandbits(62),  # its own for each request, or a group's rollouts would all be the same
            max_tokens=limit,
            stop_token_ids=[self.backbone.end_token],
            ignore_eos=True,  # the checkpoint's other end tokens do not end a turn
            logit_bias=self._bias,
            logprobs=0,
            detokenize=False,
            structured_outputs=grammar and StructuredOutputsParams(grammar=self.constraint.lark(grammar)),
        )

    def _check_prompt(self, ours: list[int], theirs: Sequence[int], request: TurnRequest) -> None:
        if list(theirs) != ours:
            place = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), len(ours))
            around = [self.backbone.tokenizer.decode(it[max(0, place - 4) : place + 8]) for it in (theirs, ours)]
            raise UserError(
                f"vLLM laid out the {request.stage} prompt of question {request.rollout.question.id} differently, from "
                f"token {place}: {around[0]!r} where we have {around[1]!r}. Its samples would not be this model's. "
                "Install the version in the `vllm` extra, or leave out `use_vllm`."
            )
