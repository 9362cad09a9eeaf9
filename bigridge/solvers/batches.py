"""Lanes whose vectors do not fit in memory together, cut into batches and worked through."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigridge.core.checkpoint import record, remembered, safe_point, stage
from bigridge.operators.problem import Lanes


@dataclass(frozen=True)
class Room:
    """The bytes that are free, and those that a batch needs."""

    free: int
    needed: Callable[[Lanes], int]

    def holds(self, lanes: Lanes) -> bool:
        return self.needed(lanes) <= self.free

    def in_order(self, lanes: Lanes) -> list[Lanes]:
        """The longest consecutive runs. A run has at least one lane, whether it fits or not."""
        runs, start = [], 0

        def needed_up_to(stop: int) -> int:
            return self.needed(lanes[start:stop])

        while start < len(lanes):
            stop = bisect_right(range(len(lanes) + 1), self.free, start + 2, key=needed_up_to) - 1
            runs.append(lanes[start:stop])
            start = stop
        return runs

    def fewest(self, lanes: Lanes) -> list[Lanes]:
        """As few batches as fit, of whole right-hand sides or else of whole penalties."""
        orders = (
            np.lexsort((lanes.alpha, lanes.target, lanes.fold)),
            np.lexsort((lanes.target, lanes.fold, lanes.alpha)),
        )
        return min((self.in_order(lanes[order]) for order in orders), key=len)


@record
@dataclass
class Backlog:
    unfinished: Lanes
    in_hand: Lanes


def work_through(
    lanes: Lanes,
    cut: Callable[[Lanes], list[Lanes]],
    fits: Callable[[Lanes], bool],
    work: Callable[[Lanes], None],
) -> None:
    """Do `work` for each batch.

    A resumed job may have other room than before. It carries on with the batch in hand if that
    still fits, and cuts the rest afresh.
    """
    backlog = remembered("backlog", lambda: Backlog(lanes, lanes[:0]))
    if len(backlog.in_hand) and fits(backlog.in_hand):
        batches = [backlog.in_hand, *cut(backlog.unfinished.without(backlog.in_hand.keys))]
    else:
        batches = cut(backlog.unfinished)
    for batch in batches:
        backlog.in_hand = batch
        with stage(f"batch {hashlib.sha256(batch.keys.data).hexdigest()[:16]}"):
            work(batch)
        backlog.unfinished, backlog.in_hand = backlog.unfinished.without(batch.keys), lanes[:0]
        safe_point()
