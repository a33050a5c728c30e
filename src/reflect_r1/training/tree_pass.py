"""The tree pass: many conversations scored in one call of the model, with shared tokens and frames run once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reflect_r1.backbones.attention import Kept, TreeCall, tree_inputs
from reflect_r1.backbones.base import Backbone, Tokens
from reflect_r1.backbones.kernels import KERNELS, BranchAttention
from reflect_r1.backbones.last_layer import kept_branches
from reflect_r1.backbones.tree import Growth, PrefixTree
from reflect_r1.backbones.vision import VisionEncoder

_NO_LABEL = -100


@dataclass
class TreePass:
    """One call of the model. Label `i` is the `columns[i]`-th of conversation `rows[i]`, predicted at `slots[i]`."""

    growth: Growth
    slots: list[int]
    labels: list[int]
    rows: list[int]
    columns: list[int]

    def model_inputs(self, vision: VisionEncoder, device: torch.device, kernel: str = "sdpa") -> dict[str, Any]:
        """Inputs for a model with TRL's fused head, which then gives one log-probability for each label."""
        backbone, visuals = vision.backbone, self.growth.visuals

        def encode(model: Any) -> dict[str, Any]:
            return backbone.encoder_outputs(visuals, vision.features(model, visuals))

        slots, branches = self.slots or [0], self.growth.branches
        rows = np.unique(slots)
        attend_kept = BranchAttention(kept_branches(branches, rows), device)
        keep = Kept(torch.tensor(slots, device=device), torch.tensor(rows, device=device), attend_kept)
        call = TreeCall(KERNELS[kernel](branches, device), encode if visuals else None, keep, vision.idle_call)
        inputs = tree_inputs(backbone, self.growth.token_ids, self.growth.positions(backbone), call, device)
        return {**inputs, "shift_labels": torch.tensor([self.labels or [_NO_LABEL]], device=device)}

    def spread(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        """Lay `(1, labels)` values out as `(conversations, labels of each)`, with zeros elsewhere."""
        places = tuple(torch.tensor(it, dtype=torch.long, device=values.device) for it in (self.rows, self.columns))
        return values.new_zeros(shape).index_put(places, values[0, : len(self.labels)])


def plan_passes(conversations: Sequence[Tokens], backbone: Backbone, max_tokens: int) -> list[TreePass]:
    """Pack conversations into trees of at most `max_tokens`. One that is longer by itself gets a pass of its own."""
    rows = [row for row, tokens in enumerate(conversations) if tokens.labelled]
    # Sorted by their paths through the whole tree, neighbours share the most.
    whole = PrefixTree(backbone)
    rows.sort(key=lambda row: whole.add(conversations[row].units)[0])

    passes: list[TreePass] = []
    tree = None
    for row in rows:
        units, labelled = conversations[row].units, conversations[row].labelled
        if tree is None or ((cost := tree.cost(units)) and tree.size + cost > max_tokens):
            tree = PrefixTree(backbone)
            passes.append(TreePass(tree.growth, [], [], [], []))
        nodes, _ = tree.add(units)
        passes[-1].slots += [nodes[place - 1].end - 1 for place in labelled]
        passes[-1].labels += [units[place] for place in labelled]  # type: ignore[misc]
        passes[-1].rows += [row] * len(labelled)
        passes[-1].columns += range(len(labelled))
    return passes


def empty_pass(backbone: Backbone) -> TreePass:
    """A pass with no labels, for a rank that must keep step with the others."""
    tree = PrefixTree(backbone)
    tree.add([backbone.end_token])
    return TreePass(tree.growth, [], [], [], [])
