"""The cache of compiled kernels on disk. Whatever goes wrong with it, the kernel is compiled again.

Numba's own cache notices only a change in a kernel's own file, fails on a cut file or a full disk, and shares an index
between processes without a lock. This one keeps a checksummed file for each kernel and signature.
"""

import inspect
import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numba
import numpy as np

from rlrun.system.files import write_bytes

UNUSED_DAYS = 30  # after which a folder is deleted
_CHECKSUM_BYTES = 16


class KernelCache:
    """Stands in for the cache of one Numba dispatcher.

    Any exception counts as a miss, since it uses private parts of Numba.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        self._fingerprint = _fingerprint(function.__module__)

    @property
    def cache_path(self) -> Path:
        root = numba.config.CACHE_DIR or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        return Path(root, "rlrun", self._fingerprint)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            from numba.core import compiler, serialize
            from numba.core.runtime import rtsys

            stored = self._file(signature, context).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(content):
                with suppress(OSError):
                    os.utime(self.cache_path)
                rtsys.initialize(context)  # Numba's own cache also loads all that compiling needs, which is slow.
                return compiler.CompileResult._rebuild(context, *serialize.cloudpickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            from numba.core import serialize

            _prune_once(self.cache_path.parent)
            if not result.library.has_dynamic_globals:  # an address of this process would be wrong in the next
                content = serialize.dumps(result._reduce())
                self.cache_path.mkdir(parents=True, exist_ok=True)
                write_bytes(self._file(signature, result.target_context), _checksum(content) + content, sync=False)

    def _file(self, signature: Any, context: Any) -> Path:
        made_for = (signature, context.codegen().magic_tuple(), sys.version, numba.__version__, np.__version__)
        return self.cache_path / f"{self._name}-{_checksum(repr(made_for).encode()).hex()}.kernel"


def _checksum(content: bytes) -> bytes:
    return blake2b(content, digest_size=_CHECKSUM_BYTES).digest()


@cache
def _fingerprint(module_name: str) -> str:
    """Digests a module's source, and the constants, records and functions that it imports from rlrun."""
    module = sys.modules[module_name]
    digest = blake2b(Path(inspect.getfile(module)).read_bytes(), digest_size=8)
    for name, value in vars(module).items():
        origin = getattr(inspect.getmodule(getattr(value, "py_func", value)), "__name__", "")
        if name.isupper() and isinstance(value, int | float | str | tuple | np.generic | np.dtype):
            digest.update(repr(value).encode())
        elif origin.startswith("rlrun.") and origin != module_name:
            digest.update(_fingerprint(origin).encode())
    return digest.hexdigest()


@cache
def _prune_once(root: Path) -> None:
    """Deletes the folders that no version of rlrun has used for long. Loading a kernel touches its folder."""
    for folder in root.glob("*"):
        with suppress(OSError):
            is_ours = re.fullmatch("[0-9a-f]{16}", folder.name) and not folder.is_symlink()
            if is_ours and time.time() - folder.stat().st_mtime > UNUSED_DAYS * 86_400:
                shutil.rmtree(folder)
