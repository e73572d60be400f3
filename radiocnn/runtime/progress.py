"""Progress of long steps, reported to whichever callback the caller has installed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Callback = Callable[[str, int, int], None]

_callback: ContextVar[Callback | None] = ContextVar("progress", default=None)


@contextmanager
def progress(callback: Callback | None) -> Iterator[None]:
    """Report the progress of long steps inside this block.

    Parameters
    ----------
    callback : callable or None
        Called as ``callback(step, done, total)``.

    Examples
    --------
    >>> with radiocnn.progress(print):
    ...     counts = radiocnn.demo()
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def advance(step: str, done: int, total: int) -> None:
    if callback := _callback.get():
        callback(step, done, total)


def tracked(items: Iterable[T], step: str, total: int) -> Iterator[T]:
    advance(step, 0, total)
    for done, item in enumerate(items, 1):
        advance(step, done, total)
        yield item
