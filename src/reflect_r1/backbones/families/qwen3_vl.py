"""Qwen3-VL. Unlike Qwen2.5-VL it reads time as text, and adds vision features to its first few layers as well."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from transformers.models.qwen3_vl.modeling_qwen3_vl import BaseModelOutputWithDeepstackFeatures

from reflect_r1.backbones.base import Piece
from reflect_r1.backbones.families.qwen2_5_vl import Qwen25VL
from reflect_r1.protocol.conversation import Message
from reflect_r1.protocol.frames import Overview, Visual

_TICKS_PER_SECOND = 1000  # processors take times only as frame numbers and a rate


class Qwen3VL(Qwen25VL):
    model_type = "qwen3_vl"

    def opening(self, first: Message) -> list[Piece]:
        return []

    def header(self, role: str, content: Sequence[Piece]) -> list[Piece]:
        return [self.start_token, "user\n<tool_response>\n" if role == "tool" else f"{role}\n"]

    def footer(self, role: str) -> list[Piece]:
        return ["\n</tool_response>"] if role == "tool" else []

    def show(self, visual: Visual) -> list[Piece]:
        if not isinstance(visual, Overview):
            return self.mention(visual)
        ticks, pieces = self.video_metadata(visual)["frames_indices"], list[Piece]()
        for first in range(0, len(ticks), self.tiling.frames):
            block = slice(first, first + self.tiling.frames)
            seconds = fmean(tick / _TICKS_PER_SECOND for tick in ticks[block])
            # Tokenised apart from the text before it, as vLLM does.
            pieces += self.encode_text(f"<{seconds:.1f} seconds>")
            pieces += self.mention(replace(visual, times=visual.times[block]))
        return pieces

    def video_metadata(self, overview: Overview) -> dict[str, Any]:
        ticks = [max(0, round((time - overview.start) * _TICKS_PER_SECOND)) for time in overview.times]
        return {"fps": _TICKS_PER_SECOND, "frames_indices": ticks, "total_num_frames": ticks[-1] + 1}

    def _block_positions(self, overview: Overview) -> np.ndarray:
        return np.zeros(1, np.int64)

    def _features(self, outputs: Any) -> list[torch.Tensor]:
        """Every layer's features side by side, so that a picture is one tensor in all caches."""
        layers = (outputs.pooler_output, *outputs.deepstack_features)
        return [torch.cat(picture, dim=1) for picture in zip(*layers, strict=True)]

    def _encoder_output(self, features: Sequence[torch.Tensor]) -> Any:
        first, *deeper = torch.cat(list(features)).split(self.config.text_config.hidden_size, dim=1)
        return BaseModelOutputWithDeepstackFeatures(pooler_output=[first], deepstack_features=[[it] for it in deeper])
