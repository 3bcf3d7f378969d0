"""Frees what a command has built as soon as it ends.

Its parts refer to each other in cycles, and Python's collector counts objects and not their size. Without this, a
loop of runs would keep many replays.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_has_failed = False


@contextmanager
def collecting_garbage() -> Iterator[None]:
    """Decorates a command. Older objects are frozen meanwhile, so the collection does not walk all of torch's.

    An error's traceback holds on to what a command built, so then the next command begins with a full collection.
    """
    global _has_failed
    if _has_failed:
        gc.collect()
    _has_failed = True
    freezes = not gc.get_freeze_count()
    if freezes:
        gc.freeze()
    try:
        yield
        gc.collect()
        _has_failed = False
    finally:
        if freezes:
            gc.unfreeze()
