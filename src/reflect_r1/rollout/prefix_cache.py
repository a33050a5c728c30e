"""Keys and values for every slot of a prefix tree. What conversations share is computed and stored once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from reflect_r1.backbones.attention import Kept, TreeCall, tree_inputs
from reflect_r1.backbones.base import Unit
from reflect_r1.backbones.kernels import BranchAttention
from reflect_r1.backbones.tree import Node, PrefixTree
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.protocol.frames import Visual

_PREFILL_TOKENS = 16_384  # bounds the activations of one call


class PrefixCache:
    """Valid for one set of weights. Rows decode together by attending to one pool of slots, each through its mask."""

    def __init__(self, model: Any, vision: VisionEncoder) -> None:
        self.model, self.vision, self.backbone = model, vision, vision.backbone
        self.tree = PrefixTree(self.backbone)
        self._layers: dict[int, Tensor] = {}  # `(2, 1, heads, capacity, width)`: keys, then values
        self._features: dict[Visual, Tensor] = {}
        self._tips: list[Node] = []
        self._visible = torch.zeros(0, 0, dtype=torch.bool)

    def begin(self, prefixes: Sequence[Sequence[Unit]]) -> None:
        """Start one row for each prefix, running the model only on what it has not seen."""
        self._tips, row_slots = [], []
        for prefix in prefixes:
            nodes, slots = self.tree.add(prefix)
            self._tips.append(nodes[-1])
            row_slots.append(slots)
            if len(self.tree.growth.token_ids) >= _PREFILL_TOKENS:
                self._prefill()
        if self.tree.growth.token_ids:
            self._prefill()
        visible = np.zeros((len(prefixes), self.tree.size), bool)
        for row, slots in enumerate(row_slots):
            visible[row, slots] = True
        self._visible = torch.from_numpy(visible).to(self.model.device)

    def step(self, rows: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Append a token to each of these rows. Returns `(rows, vocabulary)` logits for the next one."""
        for row, token in zip(rows, tokens, strict=True):
            self._tips[row] = self.tree.child(self._tips[row], token)
        self.tree.take_growth()
        # Rows that have said the same so far stand at one node, which is run once.
        leaders = {self._tips[row]: (row, token) for row, token in zip(rows, tokens, strict=True)}
        places = {node: place for place, node in enumerate(leaders)}

        self._visible = _with_room(self._visible, self.tree.size, dim=1)
        self._visible[list(rows), [self._tips[row].end - 1 for row in rows]] = True
        visible = self._visible[[row for row, _ in leaders.values()], : self.tree.size]
        slots = torch.tensor([node.end - 1 for node in leaders], device=self.model.device)
        masks: list[Tensor] = []

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = self._store(layer, slots, key, value)
            # Heads that share keys go in as extra queries, so that the keys are read once and never copied.
            stacked = query.reshape(1, keys.size(1), -1, query.size(3))
            if not masks:
                mask = torch.where(visible, 0.0, -torch.inf).to(query.dtype)
                masks.append(mask.repeat(query.size(1) // keys.size(1), 1))
            return scaled_dot_product_attention(stacked, keys, values, masks[0], scale=scale).reshape(query.shape)

        positions = torch.tensor([[node.next_position - 1 for node in leaders]])
        logits = self._run([token for _, token in leaders.values()], positions, TreeCall(attend))
        return logits[[places[self._tips[row]] for row in rows]]

    def part(self, prefixes: Sequence[Sequence[Unit]]) -> PrefixCache:
        """A cache that holds only these prefixes, which this one has run."""
        kept = PrefixCache(self.model, self.vision)
        if not prefixes:
            return kept
        pairs = [(kept.tree.add(prefix)[1], self.tree.add(prefix)[1]) for prefix in prefixes]
        origins = np.zeros(kept.tree.size, np.int64)
        for new, old in pairs:
            origins[new] = old
        kept._layers = {layer: pool[:, :, :, torch.from_numpy(origins)] for layer, pool in self._layers.items()}
        kept._features = {visual: self._features[visual] for visual in kept.tree.take_growth().visuals}
        return kept

    def _prefill(self) -> None:
        growth, device = self.tree.take_growth(), self.model.device
        slots = torch.arange(growth.first_slot, self.tree.size, device=device)
        branches = BranchAttention(growth.branches, device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = self._store(layer, slots, key, value)
            return branches(layer, query, keys, values, scale)

        def encode(model: Any) -> dict[str, Any]:
            new = [visual for visual in dict.fromkeys(growth.visuals) if visual not in self._features]
            self._features.update(zip(new, self.vision.features(model, new), strict=True))
            return self.backbone.encoder_outputs(growth.visuals, [self._features[it] for it in growth.visuals])

        def store(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            self._store(layer, slots, key, value)
            return query

        # Nothing is predicted here. One row is kept all the same, since quantised layers may refuse an empty input.
        first = slots.new_zeros(1)
        call = TreeCall(attend, encode, Kept(first[:0], first, store))
        self._run(growth.token_ids, growth.positions(self.backbone), call)

    def _run(self, token_ids: list[int], positions: Tensor, call: TreeCall) -> Tensor:
        return self.model(**tree_inputs(self.backbone, token_ids, positions, call, self.model.device)).logits[0]

    def _store(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write these slots, and return the keys and values of all."""
        new = torch.stack([key, value])
        pool = self._layers[layer] = _with_room(self._layers.get(layer, new[:, :, :, :0]), self.tree.size, dim=3)
        pool.index_copy_(3, slots, new)
        return pool[0, :, :, : self.tree.size], pool[1, :, :, : self.tree.size]


def _with_room(tensor: Tensor, size: int, dim: int) -> Tensor:
    """Grow with zeros to at least `size`, in steps large enough that copying is rare."""
    if tensor.size(dim) >= size:
        return tensor
    shape = list(tensor.shape)
    shape[dim] = size + size // 4 + 256 - tensor.size(dim)
    return torch.cat([tensor, tensor.new_zeros(shape)], dim)
