"""Frames to a GIF or MP4 file."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from rlrun.errors import RunError, UserError, install_hint
from rlrun.records import Array, Listener, Notice

MAX_GIF_PIXELS = 10**9  # a byte each, in memory until the end

# A GIF counts time in hundredths of a second, and viewers slow down anything under two of them.
_SHORTEST_GIF_FRAME_MS = 20


class _GifWriter:
    def __init__(self, path: Path, fps: float, listener: Listener) -> None:
        self._path, self._listener = path, listener
        self._duration = max(1000 / fps, _SHORTEST_GIF_FRAME_MS)
        self._frames: list[Image.Image] = []
        self._pixels = 0

    def append_data(self, frame: Array) -> None:
        self._pixels += frame.shape[0] * frame.shape[1]
        if self._pixels <= MAX_GIF_PIXELS:
            self._frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))

    def close(self) -> None:
        if self._pixels > MAX_GIF_PIXELS:
            self._listener(Notice(f"the GIF ends after {len(self._frames):,} frames; an MP4 has no such limit", True))
        if self._frames:
            first, *rest = self._frames
            first.save(self._path, save_all=True, append_images=rest, duration=self._duration, loop=0)


class Video:
    """Written beside `path`, and put in its place only when whole."""

    def __init__(self, path: Path, fps: float, listener: Listener) -> None:
        suffix = path.suffix.lower()
        if suffix not in (".gif", ".mp4"):
            raise UserError(f"{path}: a video's name must end in .gif or .mp4")
        if suffix == ".mp4" and not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
            raise UserError(f"{path}: for MP4, {install_hint('video')}")
        self._path, self._partial = path, path.with_name(f".partial-{path.stem}{suffix}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from None
        self._writer: Any
        if suffix == ".gif":
            self._writer = _GifWriter(self._partial, fps, listener)
        else:
            from imageio.v2 import get_writer

            self._writer = get_writer(self._partial, fps=fps, macro_block_size=2)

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
