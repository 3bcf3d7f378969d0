"""Imports large libraries faster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pauses the garbage collector, since each collection would walk all that the import has made."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This moves those objects to the oldest generation without a walk.
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()
