"""A prefix tree of conversations, laid out as one sequence. Training and generation both run on it.

    conversations       slots                       branches
    a b c d             0 1 2 3 4 5 6               slots 0..3 attend within  0 1 2 3
    a b e f             a b c d e f g               slots 4..5 attend within  0 1 4 5
    a b e g                                         slot  6    attends within 0 1 4 6

A token attends only to its ancestors and keeps the position that it would have had alone, so the model computes
for it exactly what it would in a separate pass. Sharing is found by comparing units, never assumed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from reflect_r1.backbones.base import Backbone, Unit
from reflect_r1.protocol.frames import Visual


class Node(NamedTuple):
    """A unit in its context. It fills the slots just before `end`; its children start at `next_position`."""

    end: int
    next_position: int


ROOT = Node(0, 0)


@dataclass
class Branch:
    """A run of `length` new slots. They are the last of `slots`, which lists all that they may attend to."""

    slots: np.ndarray
    length: int


@dataclass
class Growth:
    """The slots that were added to a tree since it was last run, starting at `first_slot`."""

    first_slot: int
    token_ids: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # each slot's position, or its picture's first position
    visuals: list[Visual] = field(default_factory=list)
    visual_offsets: list[int] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)

    def positions(self, backbone: Backbone) -> torch.Tensor:
        """`(axes, slots)` positions."""
        inner = [backbone.positions(visual) for visual in self.visuals]
        positions = np.tile(self.starts, (len(inner[0]) if inner else 1, 1))
        for offset, within in zip(self.visual_offsets, inner, strict=True):
            positions[:, offset : offset + within.shape[1]] += within
        return torch.from_numpy(positions)


class PrefixTree:
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.size = 0
        self._children: dict[tuple[int, Unit], Node] = {}
        self.growth = Growth(0)

    def child(self, parent: Node, unit: Unit) -> Node:
        """The node for `unit` after `parent`, made if it is new."""
        node = self._children.get((parent.end, unit))
        if node is not None:
            return node
        growth = self.growth
        if isinstance(unit, int):
            token, width, advance = unit, 1, 1
        else:
            within = self.backbone.positions(unit)
            # Text resumes after the largest position. Releases of transformers disagree on this, so we set it.
            token, width, advance = self.backbone.placeholder(unit)[1], within.shape[1], int(within.max()) + 1
            growth.visuals.append(unit)
            growth.visual_offsets.append(len(growth.token_ids))
        growth.token_ids += [token] * width
        growth.starts += [parent.next_position] * width
        self.size += width
        node = self._children[parent.end, unit] = Node(self.size, parent.next_position + advance)
        return node

    def add(self, units: Sequence[Unit]) -> tuple[list[Node], np.ndarray]:
        """Add a conversation. Returns the node of each unit, and the slot of each token."""
        size_before = self.size
        node = ROOT
        nodes = [node := self.child(node, unit) for unit in units]
        widths = np.array([self.backbone.width(unit) for unit in units])
        ends = np.array([node.end for node in nodes])
        slots = np.arange(widths.sum()) + np.repeat(ends - widths.cumsum(), widths)

        if added := self.size - size_before:
            branches = self.growth.branches
            if branches and added < len(slots) and slots[-added - 1] == size_before - 1:
                added += branches.pop().length  # it carries on from the last branch's tip
            branches.append(Branch(slots, added))
        return nodes, slots

    def cost(self, units: Sequence[Unit]) -> int:
        """How many slots `add` would make."""
        node = ROOT
        for place, unit in enumerate(units):
            child = self._children.get((node.end, unit))
            if child is None:
                return self.backbone.length(units[place:])
            node = child
        return 0

    def take_growth(self) -> Growth:
        growth, self.growth = self.growth, Growth(self.size)
        return growth
