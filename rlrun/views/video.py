"""Frames to a GIF or MP4 file."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import imageio.v2 as imageio
import numpy as np

from rlrun.errors import RunError, UserError, install_hint
from rlrun.records import Array

# A GIF counts time in hundredths of a second, and viewers slow down anything under two of them.
_SHORTEST_GIF_FRAME_MS = 20


class Video:
    """Written beside `path`, and put in its place only when whole."""

    def __init__(self, path: Path, fps: float) -> None:
        suffix = path.suffix.lower()
        if suffix not in (".gif", ".mp4"):
            raise UserError(f"{path}: a video's name must end in .gif or .mp4")
        if suffix == ".mp4" and not find_spec("imageio_ffmpeg"):
            raise UserError(f"{path}: for MP4, {install_hint('video')}")
        self._path, self._partial = path, path.with_name(f".partial-{path.stem}{suffix}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from None
        gif = {"mode": "I", "duration": max(1000 / fps, _SHORTEST_GIF_FRAME_MS), "loop": 0}
        options: dict[str, Any] = gif if suffix == ".gif" else {"fps": fps, "macro_block_size": 2}
        self._writer = imageio.get_writer(self._partial, **options)

    def add(self, frame: Array) -> None:
        if np.ndim(frame) != 3:
            raise RunError(f"render() gave {type(frame).__name__} of shape {np.shape(frame)}, and not an RGB image")
        self._writer.append_data(np.array(frame, np.uint8))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self._writer.close()
            if failure is None:
                self._partial.replace(self._path)
        except OSError as error:
            raise RunError(f"cannot write {self._path}: {error}") from None
        finally:
            self._partial.unlink(missing_ok=True)
