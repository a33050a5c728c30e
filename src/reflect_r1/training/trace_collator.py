"""From SFT traces to tree passes."""

import logging
from dataclasses import dataclass
from typing import Any

from reflect_r1.backbones.base import Backbone, Tokens
from reflect_r1.errors import VideoError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.traces import Trace, TracePlace, TraceReader
from reflect_r1.training.tree_pass import plan_passes
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.overview import plan_overview

logger = logging.getLogger(__name__)

_SHRINK = 0.8


@dataclass
class TraceCollator:
    """Lays traces out as the student would have seen them. `faults` and `too_long` say which it left out."""

    protocol: Protocol
    backbone: Backbone
    library: VideoLibrary
    max_tree_tokens: int
    max_length: int | None = None
    video_root: str | None = None

    def __call__(self, rows: list[TracePlace]) -> dict[str, Any]:
        conversations: list[Tokens] = []
        faults, too_long = list[str](), 0
        for row in rows:
            trace = TraceReader(self.protocol, self.video_root).read(row)
            try:
                stages, left_out = self._fit(trace)
            except VideoError as error:
                logger.warning("Trace %s is skipped: %s", trace.question.id, error)
                faults.append(str(error))
                continue
            if left_out:
                logger.warning(
                    "Trace %s is trained without its %s: over %d tokens even with the smallest overview.",
                    *(trace.question.id, " and ".join(left_out), self._limit),
                )
                too_long += 1
            conversations += [tokens for name, tokens in stages.items() if name not in left_out]
        passes = plan_passes(conversations, self.backbone, self.max_tree_tokens)
        return {"passes": passes, "traces": len(rows), "faults": faults, "too_long": too_long}

    @property
    def _limit(self) -> int:
        return min(self.max_length or self.backbone.max_tokens, self.backbone.max_tokens)

    def _fits(self, tokens: Tokens) -> bool:
        return self.backbone.length(tokens.units) <= self._limit

    def _fit(self, trace: Trace) -> tuple[dict[str, Tokens], list[str]]:
        """The stages to imitate, with the overview shrunk until all fit that can, and the names of the others."""
        clip = self.library.open(trace.question.video, trace.question.start, trace.question.end)

        def laid_out(budget: int) -> dict[str, Tokens]:
            settings = self.protocol.overview.model_copy(update={"max_tokens": budget})
            overview = plan_overview(clip, settings, self.backbone.tiling)
            if isinstance(trace, Rollout):
                trace.overview = overview
                names = [name for name in self.protocol.stages if trace.stages[name].imitate]
                stages = {name: conversation(self.protocol, trace, name) for name in names}
            else:
                stages = {trace.stage: trace.conversation(clip, overview)}
            return {name: self.backbone.labelled_tokens(messages) for name, messages in stages.items()}

        budget = self.protocol.overview.max_tokens
        stages = laid_out(budget)
        if all(map(self._fits, stages.values())):
            return stages, []
        possible = [name for name, tokens in laid_out(1).items() if self._fits(tokens)]
        while not all(self._fits(stages[name]) for name in possible):
            budget = max(1, int(budget * _SHRINK))
            stages = laid_out(budget)
        return stages, [name for name, tokens in stages.items() if not self._fits(tokens)]
