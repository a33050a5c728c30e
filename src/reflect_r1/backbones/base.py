"""What a model family must say about itself, and the step from messages to tokens that all families share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import Message, Part
from reflect_r1.protocol.frames import Overview, Size, Tiling, Visual
from reflect_r1.video.store import FrameStore

# A token, or a picture that stands for a run of placeholder tokens. Placeholder ids alone cannot tell frames apart.
Unit = int | Visual
Piece = str | Unit
Show = Callable[[Visual], list[Piece]]


@dataclass(frozen=True)
class Tokens:
    """A conversation as the model reads it. `labelled` are the places in `units` that the loss covers."""

    units: tuple[Unit, ...] = ()
    labelled: tuple[int, ...] = ()


class Backbone(ABC):
    """One model family. It holds no weights, so a policy and its reference share one.

    Attributes:
        end_token: Closes every message.
        reply_prefix: What the chat template puts between the assistant's header and its text.
        vision_tokens: Tokens that frame or stand for pictures. The model may not sample them.
        vision_names: Every module between pixels and features, within the model that has no language-model head.
        processor_options: Keep the family's processor from changing the size of what `pixels` gives it.
    """

    families: ClassVar[dict[str, type[Backbone]]] = {}

    model_type: str
    processor_options: ClassVar[dict[str, Any]]
    tiling: Tiling
    end_token: int
    vision_tokens: list[int]
    vision_names: tuple[str, ...]
    reply_prefix = ""

    def __init_subclass__(cls) -> None:
        if "model_type" in vars(cls):
            Backbone.families[cls.model_type] = cls

    def __init__(self, processor: Any, config: Any) -> None:
        self.processor, self.config = processor, config
        self.tokenizer = processor.tokenizer
        self.max_tokens: int = config.get_text_config().max_position_embeddings
        self.encode_text = lru_cache(4096)(self._tokenize)
        self.positions = lru_cache(1024)(self._positions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.processor, self.config)

    @abstractmethod
    def opening(self, first: Message) -> list[Piece]:
        """What comes before the first message."""

    @abstractmethod
    def header(self, role: str, content: Sequence[Piece]) -> list[Piece]:
        """What comes before a message's content."""

    def footer(self, role: str) -> list[Piece]:
        """What comes between a message's content and its end token."""
        return []

    @abstractmethod
    def show(self, visual: Visual) -> list[Piece]:
        """A frame or an overview with the tokens around it."""

    @abstractmethod
    def mention(self, visual: Visual) -> list[Piece]:
        """What the family's processor expands into `show`. vLLM takes prompts in this form."""

    @abstractmethod
    def pixel_size(self, visual: Visual) -> Size:
        """The size at which the model takes a picture."""

    def pixels(self, visuals: Sequence[Visual], store: FrameStore) -> list[np.ndarray]:
        return store.pixels([(visual, self.pixel_size(visual)) for visual in visuals])

    def video_metadata(self, overview: Overview) -> dict[str, Any]:
        """The `VideoMetadata` from which the processor gets our times, for a family that takes videos."""
        raise NotImplementedError

    @abstractmethod
    def placeholder(self, visual: Visual) -> tuple[str, int]:
        """The modality under which the model expects this picture's features, and the token that they replace."""

    @abstractmethod
    def _positions(self, visual: Visual) -> np.ndarray:
        """`(axes, tokens)` positions of a picture's tokens, counted from its start."""

    @abstractmethod
    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        """Put `(axes, tokens)` positions in the shape that the model takes. Text alone may have one axis."""

    @abstractmethod
    def encode(self, model: Any, visuals: Sequence[Visual], store: FrameStore) -> list[torch.Tensor]:
        """`(tokens, width)` features of each picture, from one call of the vision tower."""

    @abstractmethod
    def encode_blank(self, model: Any) -> torch.Tensor:
        """The features of some small picture."""

    def vision_modules(self, model: Any) -> list[torch.nn.Module]:
        return [model.get_submodule(name) for name in self.vision_names]

    def encoder_outputs(self, visuals: Sequence[Visual], features: Sequence[torch.Tensor]) -> dict[str, Any]:
        """The model's `mm_encoder_outputs` for these pictures, in order of appearance."""
        by_modality: dict[str, list[torch.Tensor]] = {}
        for visual, feature in zip(visuals, features, strict=True):
            by_modality.setdefault(self.placeholder(visual)[0], []).append(feature)
        return {modality: self._encoder_output(items) for modality, items in by_modality.items()}

    def _encoder_output(self, features: Sequence[torch.Tensor]) -> Any:
        return BaseModelOutputWithPooling(pooler_output=features)

    def token(self, text: str) -> int:
        token = self.tokenizer.convert_tokens_to_ids(text)
        if token is None or self.tokenizer.convert_ids_to_tokens(token) != text:
            raise UserError(f"The tokenizer of this {self.model_type} model has no {text} token.")
        return token

    def width(self, unit: Unit) -> int:
        return 1 if isinstance(unit, int) else self.positions(unit).shape[1]

    def length(self, units: Iterable[Unit]) -> int:
        return sum(map(self.width, units))

    def token_ids(self, units: Iterable[Unit]) -> list[int]:
        return [
            token
            for unit in units
            for token in ([unit] if isinstance(unit, int) else [self.placeholder(unit)[1]] * self.width(unit))
        ]

    def prompt(self, messages: Sequence[Message], expand: bool = True) -> list[Unit]:
        """The units after which the next reply is sampled. Unless `expand`, pictures are only mentioned."""
        units, _, pending = self._render(messages, self.show if expand else self.mention)
        return units + self._units([*pending, *self.header("assistant", [])])

    def labelled_tokens(self, messages: Sequence[Message]) -> Tokens:
        """A conversation up to its last own reply, with labels on own replies and their end tokens."""
        units, labelled, _ = self._render(messages, self.show) if messages else ([], [], [])
        return Tokens(tuple(units[: labelled[-1] + 1]), tuple(labelled)) if labelled else Tokens()

    def reply_tokens(self, text: str) -> tuple[int, ...]:
        """The tokens of a reply that was written rather than sampled."""
        return (*self.encode_text(self.reply_prefix + text), self.end_token)

    def reply_text(self, token_ids: Sequence[int]) -> str:
        spoken = [token for token in token_ids if token != self.end_token]
        return self.tokenizer.decode(spoken, clean_up_tokenization_spaces=False).strip()

    def _render(self, messages: Sequence[Message], show: Show) -> tuple[list[Unit], list[int], list[Piece]]:
        """Units up to the last reply, their labelled places, and the pieces after it, not yet tokenised."""
        units: list[Unit] = []
        labelled: list[int] = []
        pending = self.opening(messages[0])
        for message in messages:
            if message.role != "assistant":
                content = self._pieces(message.parts, show)
                pending += [*self.header(message.role, content), *content, *self.footer(message.role)]
                pending += [self.end_token, "\n"]
                continue
            units += self._units([*pending, *self.header("assistant", [])])
            reply = self.reply_tokens(str(message.parts[0])) if message.token_ids is None else message.token_ids
            if message.own:
                labelled += range(len(units), len(units) + len(reply))
            units += reply
            # A reply that was cut off is closed for it, without a label.
            pending = ["\n"] if reply[-1:] == (self.end_token,) else [self.end_token, "\n"]
        return units, labelled, pending

    def _pieces(self, parts: Iterable[Part], show: Show) -> list[Piece]:
        return [piece for part in parts if part for piece in ([part] if isinstance(part, str) else show(part))]

    def _units(self, pieces: Iterable[Piece]) -> list[Unit]:
        units: list[Unit] = []
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
            alike: list[Any] = list(run)
            units += self.encode_text("".join(alike)) if is_text else alike
        return units

    def _tokenize(self, text: str) -> tuple[int, ...]:
        # Text stays text: "<|im_end|>" in a question is spelled out, and closes nothing.
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
