"""Running a transformers model on a prefix tree: `model(**tree_inputs(...))`, after `enable_tree(model)`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from reflect_r1.backbones.base import Backbone
from reflect_r1.backbones.last_layer import keep_rows, widen

# Layer index, then query, key and value as `(1, heads, tokens, width)`, then the scale. Returns the query's shape.
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


@dataclass(frozen=True)
class Kept:
    """The tokens whose hidden states reach the language-model head, in that order. The last layer computes no others.

    Attributes:
        rows: The distinct ones, in order.
        attend: The last layer's attention, which gets their queries alone.
    """

    tokens: Tensor
    rows: Tensor
    attend: Attend


@dataclass(frozen=True)
class TreeCall:
    """The model's `tree=` argument.

    Attributes:
        attend: Replaces causal attention in the language model.
        encode: Gives `mm_encoder_outputs`. It runs inside the model's forward, where DDP and ZeRO-3 can see it.
        keep: None keeps all tokens.
        idle: Stands in for `encode` when there are no pictures, and gives `zero`.
        zero: Added to the kept hidden states. ZeRO-3 hangs unless all ranks run the same modules in the same order.
    """

    attend: Attend
    encode: Callable[[Any], dict[str, Any]] | None = None
    keep: Kept | None = None
    idle: Callable[[Any], Tensor | float] | None = None
    zero: Tensor | float = 0.0


def tree_inputs(
    backbone: Backbone, token_ids: Sequence[int], positions: Tensor, call: TreeCall, device: torch.device
) -> dict[str, Any]:
    input_ids = torch.tensor([token_ids], device=device)
    return {
        "input_ids": input_ids,
        # Without a mask, transformers takes positions that jump for packed sequences and builds a dense one.
        "attention_mask": torch.ones_like(input_ids),
        "position_ids": backbone.position_ids(positions.to(device)),
        "use_cache": False,
        "tree": call,
    }


def headless(model: Any) -> Any:
    """The vision tower and language model, without wrappers or the language-model head."""
    model = getattr(model, "module", model)
    return (model.get_base_model() if hasattr(model, "get_base_model") else model).base_model


def enable_tree(model: Any) -> None:
    """Let a model take `tree=`. Calls without it work as before, so nothing needs switching back."""
    inner = headless(model)
    if inner.config.get_text_config()._attn_implementation != "tree":
        inner.set_attn_implementation({"text_config": "tree"})
    if _encode_pictures not in inner._forward_pre_hooks.values():
        inner.register_forward_pre_hook(_encode_pictures, with_kwargs=True)
        inner.register_forward_hook(_keep_hidden_states, with_kwargs=True)
        keep_rows(inner.get_decoder().layers[-1])


def _encode_pictures(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    call = kwargs.get("tree")
    if call and call.encode:
        kwargs = {**kwargs, "mm_encoder_outputs": call.encode(model)}
    elif call and call.idle:
        kwargs = {**kwargs, "tree": replace(call, zero=call.idle(model))}
    return args, kwargs


def _keep_hidden_states(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
    call = kwargs.get("tree")
    if call and call.keep:
        output.last_hidden_state = output.last_hidden_state.index_select(1, call.keep.tokens) + call.zero
    return output


def _tree_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, tree: TreeCall | None = None, **kwargs: Any
) -> tuple[Tensor, None]:
    if tree is None:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    if kwargs.get("sliding_window") or kwargs.get("dropout"):
        raise NotImplementedError("Tree attention has no sliding window and no attention dropout.")
    # Under autocast, rotary embeddings leave queries and keys wider than values.
    layer, query, rest = module.layer_idx, query.to(value.dtype), (key.to(value.dtype), value, kwargs["scaling"])
    if tree.keep and hasattr(module, "kept_rows"):
        output = tree.keep.attend(layer, query.index_select(2, tree.keep.rows), *rest)
        return widen(output.transpose(1, 2), tree.keep.rows, query.size(2)), None
    return tree.attend(layer, query, *rest).transpose(1, 2), None


AttentionInterface.register("tree", _tree_attention)
AttentionMaskInterface.register("tree", sdpa_mask)
