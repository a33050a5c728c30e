"""A trained model, ready to be asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from reflect_r1.backbones.attention import headless
from reflect_r1.backbones.loading import load_backbone, load_model, resolve_protocol
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import ProtocolSource
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.questions import typed_question
from reflect_r1.rollout.engine import Endpoint, Engine, Sampling
from reflect_r1.rollout.loop import Aids, run_stages
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.rollout.vllm_engine import VLLMEngine, VLLMSettings, check_overview_fits
from reflect_r1.video.embedding import best_device, inference_dtype
from reflect_r1.video.library import VideoLibrary

UNTRAINED_PROTOCOL = "light"


@dataclass
class Reflector:
    protocol: Protocol
    engine: Engine
    library: VideoLibrary
    _last_video: tuple[str, str | None] | None = field(default=None, init=False, repr=False)

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        protocol: ProtocolSource | None = None,
        sampling: Sampling | None = None,
        vllm: VLLMSettings | None = None,
    ) -> Self:
        """Load a model with the protocol that it was trained on, or else `light`. Decoding is greedy."""
        backbone = load_backbone(str(name))
        protocol = resolve_protocol(str(name), protocol, UNTRAINED_PROTOCOL).for_evaluation()
        device = best_device()
        library = VideoLibrary(protocol.search, device)
        if vllm:
            llm = vllm.start(str(name), backbone)
            check_overview_fits(llm, backbone, protocol)
            return cls(protocol, VLLMEngine(llm, backbone, library.store, sampling), library)
        model = load_model(str(name), device, dtype=inference_dtype(device)).eval()
        vision = VisionEncoder(backbone, library.store)
        if device.type == "cpu":  # only there is reading features from disk much faster than computing them
            vision.freeze(headless(model))
        return cls(protocol, TransformersEngine(model, vision, sampling), library)

    @classmethod
    def from_endpoint(
        cls,
        endpoint: Endpoint | str,
        name: str,
        protocol: ProtocolSource | None = None,
        sampling: Sampling | None = None,
    ) -> Self:
        """A model behind an OpenAI-compatible server. The key, if it needs one, is in OPENAI_API_KEY."""
        from reflect_r1.rollout.endpoint_engine import EndpointEngine  # its client is slow to import

        protocol = resolve_protocol(name, protocol, UNTRAINED_PROTOCOL, on_hub=False).for_evaluation()
        library = VideoLibrary(protocol.search)
        endpoint = Endpoint(endpoint) if isinstance(endpoint, str) else endpoint
        return cls(protocol, EndpointEngine(endpoint, name, library.store, sampling), library)

    def ask(
        self,
        video: str | Path,
        question: str,
        options: Sequence[str] = (),
        *,
        subtitles: str | Path | None = None,
        early_exit: bool = False,
        constrain: bool | None = None,
        on_stage: Callable[[Rollout, str], None] | None = None,
    ) -> Rollout:
        """Without `options` the answer is free text. Another question about the same video reuses its prefill.

        Args:
            early_exit: Skip arbitration if verification agrees with intuition.
            constrain: Hold replies to the turn grammar. The default is to, wherever it can be done.
            on_stage: Called with the rollout and the name of each stage as it finishes.
        """
        if self.protocol.vote_temperature:
            raise UserError("A protocol with `vote_temperature` is for evaluate.py.")
        asked = typed_question(video, question, options, subtitles)
        # The cache knows a video by its name, which may have come to stand for another.
        content = self.library.store.open(asked.video).key if self.protocol.uses_video else None
        if self._last_video != (asked.video, content):
            self.engine.forget()
        self._last_video = None  # until this one is through, as an interrupt leaves the cache half filled
        aids = Aids(self.engine.can_constrain if constrain is None else constrain, True, early_exit, on_stage)
        (rollout,) = run_stages([asked], self.protocol, self.engine, self.library, aids=aids)
        if rollout.error:
            raise UserError(rollout.error)
        self.engine.forget(keep_overview=True)
        self._last_video = asked.video, content
        return rollout
