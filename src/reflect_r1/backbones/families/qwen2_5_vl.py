"""Qwen2.5-VL, the paper's backbone. The overview is a video, and evidence frames are images."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from reflect_r1.backbones.base import Backbone, Piece
from reflect_r1.backbones.qwen_tower import speed_up
from reflect_r1.protocol.conversation import Message
from reflect_r1.protocol.frames import Frame, Overview, Size, Tiling, Visual
from reflect_r1.video.store import FrameStore


class Qwen25VL(Backbone):
    model_type = "qwen2_5_vl"
    vision_names = ("visual",)
    processor_options: ClassVar[dict[str, Any]] = {"do_resize": False, "input_data_format": "channels_last"}

    def __init__(self, processor: Any, config: Any) -> None:
        super().__init__(processor, config)
        vision = config.vision_config
        self.tiling = Tiling(
            vision.patch_size * vision.spatial_merge_size, vision.temporal_patch_size, context=self.max_tokens
        )
        self.start_token, self.end_token = self.token("<|im_start|>"), self.token("<|im_end|>")
        self.vision_start, self.vision_end = self.token("<|vision_start|>"), self.token("<|vision_end|>")
        self.vision_tokens = [self.vision_start, self.vision_end, config.image_token_id, config.video_token_id]

    def opening(self, first: Message) -> list[Piece]:
        if first.role == "system":
            return []
        # The family's chat template supplies this system prompt when there is none.
        return [self.start_token, "system\nYou are a helpful assistant.", self.end_token, "\n"]

    def header(self, role: str, content: Sequence[Piece]) -> list[Piece]:
        return [self.start_token, f"{role}\n"]

    def show(self, visual: Visual) -> list[Piece]:
        return self.mention(visual)

    def mention(self, visual: Visual) -> list[Piece]:
        return [self.vision_start, visual, self.vision_end]

    def pixel_size(self, visual: Visual) -> Size:
        return self.tiling.fit(visual.size)

    def video_metadata(self, overview: Overview) -> dict[str, Any]:
        frames, fps = len(overview.times), self.tiling.frames / self.block_seconds(overview)
        return {"fps": fps, "frames_indices": list(range(frames)), "total_num_frames": frames}

    def block_seconds(self, overview: Overview) -> float:
        """The time between frame pairs. vLLM rounds it to bfloat16, and sampling and training must agree."""
        seconds = overview.duration * self.tiling.frames / len(overview.times)
        return torch.tensor(seconds, dtype=torch.bfloat16).item()

    def placeholder(self, visual: Visual) -> tuple[str, int]:
        if isinstance(visual, Overview):
            return "video", self.config.video_token_id
        return "image", self.config.image_token_id

    def _positions(self, visual: Visual) -> np.ndarray:
        """Time, row and column."""
        columns, rows = self.tiling.grid(visual.size)
        times = self._block_positions(visual) if isinstance(visual, Overview) else np.zeros(1, np.int64)
        return np.stack(np.meshgrid(times, np.arange(rows), np.arange(columns), indexing="ij")).reshape(3, -1)

    def _block_positions(self, overview: Overview) -> np.ndarray:
        """Time follows real seconds, whatever the sampling rate."""
        step = self.block_seconds(overview) * self.config.vision_config.tokens_per_second
        return (np.arange(len(overview.times) // self.tiling.frames) * step).astype(np.int64)

    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        return positions.expand(3, -1)[:, None]

    def encode(self, model: Any, visuals: Sequence[Visual], store: FrameStore) -> list[torch.Tensor]:
        images = [visual for visual in visuals if isinstance(visual, Frame)]
        videos = [visual for visual in visuals if isinstance(visual, Overview)]
        pixels = self.pixels([*images, *videos], store)
        encoded = self._encode_pixels(model, pixels[: len(images)], pixels[len(images) :])
        features = dict(zip([*images, *videos], encoded, strict=True))
        return [features[visual] for visual in visuals]

    def encode_blank(self, model: Any) -> torch.Tensor:
        return self._encode_pixels(model, [np.zeros((self.tiling.pixels, self.tiling.pixels, 3), np.uint8)], [])[0]

    def _encode_pixels(self, model: Any, images: list[np.ndarray], videos: list[np.ndarray]) -> list[torch.Tensor]:
        options = {**self.processor_options, "return_tensors": "pt", "device": model.device}
        speed_up(model.visual)
        patches, grids = [], []
        if images:
            inputs = self.processor.image_processor(images, **options)
            patches.append(inputs["pixel_values"])
            grids.append(inputs["image_grid_thw"])
        if videos:
            inputs = self.processor.video_processor(
                videos, do_sample_frames=False, cap_pixels_per_frame=False, **options
            )
            patches.append(inputs["pixel_values_videos"])
            grids.append(inputs["video_grid_thw"])
        # The tower treats an image as a video of one step, so one call serves both.
        outputs = model.get_image_features(torch.cat(patches).to(model.device), torch.cat(grids).to(model.device))
        return self._features(outputs)

    def _features(self, outputs: Any) -> list[torch.Tensor]:
        return list(outputs.pooler_output)
