"""Doing slow reads ahead of their use."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetch(
    function: Callable[[T], R], items: Iterable[T], workers: int, ahead: int, weigh: Callable[[T], float] = lambda _: 1
) -> Iterator[R]:
    """`map` on threads, in order. At most `ahead` in weight is waiting, or one item, so that memory stays flat."""
    pool = ThreadPoolExecutor(workers)
    waiting: deque[tuple[Future[R], float]] = deque()
    try:
        for item in items:
            waiting.append((pool.submit(function, item), weigh(item)))
            while len(waiting) > 1 and sum(weight for _, weight in waiting) > ahead:
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
