"""Sharing work among the processes of `accelerate launch` or `torchrun`. One process alone needs no torch."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

_PATIENCE = timedelta(days=7)  # ranks meet only when their shares are done, which may be hours apart


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def joined_ranks() -> Iterator[None]:
    """Give each process its own device, and let them `gather`. Trainers do this for themselves."""
    if world_size() == 1:
        yield
        return
    import torch
    from accelerate import PartialState

    state = PartialState(cpu=not torch.accelerator.is_available(), timeout=_PATIENCE)
    yield
    state.destroy_process_group()


def my_share[T](items: Sequence[T]) -> Sequence[T]:
    """Dealt out in turn, so that sorted work is spread evenly. Before the ranks have joined, it is all of it."""
    return items[rank() :: world_size()] if _joined() else items


def gather[T](results: Sequence[T]) -> list[T]:
    """Given one result for each item of `my_share`, every rank gets all results, in the order of the items."""
    if not _joined():
        return list(results)
    from accelerate.utils import gather_object

    shares = gather_object([list(results)])
    return [shares[place % len(shares)][place // len(shares)] for place in range(sum(map(len, shares)))]


def pool[T](items: Sequence[T]) -> list[T]:
    """Every rank gets the items of all, however many each has."""
    return [item for share in gather([list(items)]) for item in share]


def _joined() -> bool:
    if world_size() == 1:
        return False
    import torch

    return torch.distributed.is_initialized()
