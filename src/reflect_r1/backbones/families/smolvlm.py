"""SmolVLM2. Every frame, the overview's included, is one square image after its time as text."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from reflect_r1.backbones.base import Backbone, Piece
from reflect_r1.protocol.conversation import Message, timed_frames
from reflect_r1.protocol.frames import Overview, Size, Tiling, Visual
from reflect_r1.video.store import FrameStore


class SmolVLM(Backbone):
    model_type = "smolvlm"
    vision_names = ("vision_model", "connector")
    reply_prefix = " "
    processor_options: ClassVar[dict[str, Any]] = {"do_resize": False, "do_image_splitting": False}

    def __init__(self, processor: Any, config: Any) -> None:
        super().__init__(processor, config)
        self.side = config.vision_config.image_size
        pixels = config.vision_config.patch_size * config.scale_factor
        self.frame_tokens = (self.side // pixels) ** 2
        self.tiling = Tiling(pixels, frames=1, fixed_tokens=self.frame_tokens, context=self.max_tokens)
        self.start_token, self.end_token = self.token("<|im_start|>"), self.token("<end_of_utterance>")
        self.around_image, self.whole_image = self.token("<fake_token_around_image>"), self.token("<global-img>")
        self.vision_tokens = [self.around_image, self.whole_image, config.image_token_id]

    def opening(self, first: Message) -> list[Piece]:
        return [self.start_token]

    def header(self, role: str, content: Sequence[Piece]) -> list[Piece]:
        before_text = content and isinstance(content[0], str)
        return [f"{role.capitalize()}:{' ' if before_text else ''}"]

    def show(self, visual: Visual) -> list[Piece]:
        if isinstance(visual, Overview):
            return self._pieces(timed_frames(visual.frames, visual.start), self.show)
        return [self.around_image, self.whole_image, visual, self.around_image]

    def mention(self, visual: Visual) -> list[Piece]:
        return list(timed_frames(visual.frames, visual.start)) if isinstance(visual, Overview) else [visual]

    def pixel_size(self, visual: Visual) -> Size:
        return self.side, self.side

    def placeholder(self, visual: Visual) -> tuple[str, int]:
        return "image", self.config.image_token_id

    def _positions(self, visual: Visual) -> np.ndarray:
        return np.arange(self.frame_tokens)[None]

    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        return positions

    def encode(self, model: Any, visuals: Sequence[Visual], store: FrameStore) -> list[torch.Tensor]:
        return self._encode_pixels(model, self.pixels(visuals, store))

    def encode_blank(self, model: Any) -> torch.Tensor:
        return self._encode_pixels(model, [np.zeros((self.side, self.side, 3), np.uint8)])[0]

    def _encode_pixels(self, model: Any, pictures: list[np.ndarray]) -> list[torch.Tensor]:
        options = {**self.processor_options, "return_tensors": "pt", "device": model.device}
        inputs = self.processor.image_processor([pictures], **options)
        features = model.get_image_features(inputs["pixel_values"].to(model.device)).pooler_output[0]
        return list(features.split(self.frame_tokens))
