"""Doing slow reads ahead of their use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int, ahead: int, weigh: Callable[[T], float] = lambda _: 1
) -> Iterator[R]:
    """`map` on threads, in order. At most `ahead` in weight is waiting, or one item, so that memory stays flat.

    An item that weighs nothing is too quick to repay a thread, and is done in its turn.
    """
    pool = ThreadPoolExecutor(workers)
    waiting: deque[tuple[Callable[[], R], float]] = deque()
    try:
        for item in items:
            weight = weigh(item)
            waiting.append((pool.submit(function, item).result if weight else partial(function, item), weight))
            while waiting and (not waiting[0][1] or (len(waiting) > 1 and sum(x or 1 for _, x in waiting) > ahead)):
                yield waiting.popleft()[0]()
        while waiting:
            yield waiting.popleft()[0]()
    finally:
        pool.shutdown(cancel_futures=True)
