"""Holding a model's tokens to a turn's grammar, with llguidance."""

from collections.abc import Sequence
from functools import cached_property

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from torch import Tensor

from reflect_r1.backbones.base import Backbone
from reflect_r1.errors import UserError
from reflect_r1.protocol.grammar import TurnGrammar


class Constraint:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._added: dict[str, int] = backbone.tokenizer.get_added_vocab()

    @cached_property
    def vocabulary(self) -> LLTokenizer | None:
        """None for a tokenizer that cannot spell every text, such as the demo's."""
        tokenizer = self.backbone.tokenizer
        try:
            return from_tokenizer(tokenizer, len(tokenizer), self.backbone.end_token)
        except ValueError:
            return None

    def lark(self, grammar: TurnGrammar) -> str:
        return grammar.lark(self._added.get)

    def start(self, grammar: TurnGrammar) -> LLMatcher:
        assert self.vocabulary
        matcher = LLMatcher(self.vocabulary, self.lark(grammar), log_level=0)
        if matcher.is_error():
            raise UserError(
                f"A tool's schema cannot be made a grammar, so pass --constrain false: {matcher.get_error()}"
            )
        return matcher

    def apply(self, logits: Tensor, matchers: Sequence[LLMatcher | None]) -> None:
        """In each row of `(rows, vocabulary)` logits, rule out the tokens that its grammar does not allow next."""
        end = self.backbone.end_token
        for row, matcher in zip(logits, matchers, strict=True):
            if matcher is None:
                continue
            allowed = bytearray(matcher.compute_logit_bias())
            # A model that wants to stop closes what it is writing. Otherwise it would ramble up to the bound.
            if not allowed[end] and (closer := next((it for it in self._closers if allowed[it]), None)) is not None:
                row[closer] = row[closer].maximum(row[end])
            row.masked_fill_(torch.frombuffer(allowed, dtype=torch.uint8).to(row.device) == 0, -torch.inf)

    @cached_property
    def _closers(self) -> list[int]:
        return [self.backbone.encode_text(it)[0] for it in ("</think>", "</answer>", '"')]
