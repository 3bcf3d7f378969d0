"""Writes frames to a GIF or MP4 file."""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rlrun.errors import RunError, UserError, install_hint
from rlrun.records import Array, Listener, Notice
from rlrun.system.files import make_folder, refuse_foreign_file, replacing

MARK = "Written by `rlrun eval`"
MAX_GIF_PIXELS = 10**9  # Each pixel takes a byte of memory until the file is written.

# A GIF counts time in hundredths of a second, and viewers slow down anything under two of them.
_SHORTEST_GIF_FRAME_MS = 20


class _GifWriter:
    def __init__(self, path: Path, fps: float, listener: Listener) -> None:
        self._path = path
        self._listener = listener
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
            first.save(self._path, save_all=True, append_images=rest, duration=self._duration, loop=0, comment=MARK)


class Video(ExitStack):
    """A context manager that records frames. The file at `path` is replaced only if the block ends without an error."""

    def __init__(self, path: Path, fps: float, listener: Listener) -> None:
        suffix = path.suffix.lower()
        if suffix not in (".gif", ".mp4"):
            raise UserError(f"{path}: a video's name must end in .gif or .mp4")
        if suffix == ".mp4" and not (find_spec("imageio") and find_spec("imageio_ffmpeg")):
            raise UserError(f"{path}: for MP4, {install_hint('video')}")
        refuse_foreign_file(path, MARK.encode())
        super().__init__()
        make_folder(path.parent)
        with ExitStack() as stack:
            partial = stack.enter_context(replacing(path))
            partial.touch()  # A path that cannot be written should fail before the episodes are played.
            if suffix == ".gif":
                self._writer: Any = _GifWriter(partial, fps, listener)
            else:
                from imageio.v2 import get_writer

                self._writer = get_writer(
                    partial, fps=fps, macro_block_size=2, output_params=["-metadata", f"comment={MARK}"]
                )
            stack.callback(self._writer.close)
            self.push(stack.pop_all())

    def add(self, frame: Array) -> None:
        if np.ndim(frame) != 3:
            raise RunError(f"render() gave {type(frame).__name__} of shape {np.shape(frame)}, and not an RGB image")
        self._writer.append_data(np.array(frame, np.uint8))
