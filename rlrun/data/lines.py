"""Reads the lines of a plain or gzipped file, within the limits on size."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rlrun.data.files import is_gzipped

MAX_LINE_BYTES = 8 << 20
# A .gz file may unpack to the larger of these. One-hot states compress far better than the ratio.
MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 1 << 30, 100
_BLOCK = 1 << 18

_CONVERT = "write the episodes as JSON Lines, with one step on each line"
_OTHER_FORMATS = {
    rb"\xff\xfe|\xfe\xff|\{\0": "the file is UTF-16, as Windows PowerShell's `>` writes it; save it as UTF-8",
    rb"\x1f\x8b": "the file is packed with gzip; unpack it, or end its name in .gz",
    rb"PK\x03\x04": f"the file is a zip archive, as .npz, .pt and .xlsx files also are; unpack it, or {_CONVERT}",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd": "the file is packed with bzip2, xz or zstd; unpack it",
    rb"7z\xbc\xaf|Rar!": "the file is a 7z or RAR archive; unpack it",
    rb"[^\0]{1,100}\0.{155,255}ustar[ \0]": "the file is a tar archive; unpack it",
    rb"\x89HDF": f"the file is HDF5; {_CONVERT}",
    rb"\x93NUMPY": f"the file is a NumPy array; {_CONVERT}",
    rb"\x80[\x02-\x05]": f"the file is a Python pickle; {_CONVERT}",
    rb"PAR1": f"the file is Parquet; {_CONVERT}",
    rb"ARROW1|\xff{4}": f"the file is Arrow or Feather; {_CONVERT}",
    rb"SQLite format 3": f"the file is an SQLite database; {_CONVERT}",
    rb".{2}[\0-\x05]\0{5}\{": f"the file is safetensors, as a run's weights are; {_CONVERT}",
    rb"(\xef\xbb\xbf)?\s*\[\s*([{\]]|$)": "the file is a JSON array; write one object a line, with no commas between",
    rb"(\xef\xbb\xbf)?\s*\{\s*\n": "the file is indented JSON; write each step on one line",
    rb"[^\r\n]*\}\r\{": "the lines end in a bare CR; save the file with LF or CRLF",
    rb"[^{]*[\0-\x08\x0e-\x1a]": f"the file is binary; {_CONVERT}",
}


class FileFault(Exception):
    """The file cannot be read past `line`. With `corrupts_file`, the lines before it cannot be trusted either."""

    def __init__(self, line: int, problem: str, corrupts_file: bool = False) -> None:
        super().__init__(problem)
        self.line = line
        self.corrupts_file = corrupts_file


class EpisodeFault(NamedTuple):
    """Stands in the place of a faulty episode's lines, where the source numbers its episodes."""

    episode: int
    problem: str


def numbered_lines(path: Path, report: Callable[[int], None]) -> Iterator[tuple[int, bytes]]:
    """Yields each line with its number. `report` is called now and then with the position in the file on disk."""
    number = unpacked = reported = 0
    may_be_too_large = is_gzipped(path)
    try:
        with path.open("rb", _BLOCK) as disk, gzip.open(disk) if is_gzipped(path) else disk as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
                if number == 1:
                    _refuse_other_formats(line)
                if len(line) > MAX_LINE_BYTES:
                    raise FileFault(number, f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
                yield number, line
                unpacked += len(line)
                if unpacked > reported + _BLOCK:
                    reported = unpacked
                    report(disk.tell())
                    if may_be_too_large and unpacked > MAX_UNPACKED_RATIO * disk.tell():
                        _refuse_if_too_large(path, number)
                        may_be_too_large = False
    except EOFError:
        raise FileFault(number + 1, "the packed file is cut short; copy or pack it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        # gzip's checksum comes last, so a flipped bit shows only after its line was read.
        raise FileFault(number + 1, f"damaged, or no gzip file ({error}); copy or pack it again", True) from None
    except OSError as error:
        raise FileFault(number + 1, f"cannot read the file: {error.strerror}") from None


def _refuse_other_formats(first_line: bytes) -> None:
    for pattern, problem in _OTHER_FORMATS.items():
        if re.match(pattern, first_line, re.DOTALL):
            raise FileFault(1, problem)


def _refuse_if_too_large(path: Path, line: int) -> None:
    """Measures the unpacked size without parsing, which would take minutes and could exhaust the memory."""
    limit = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)
    with gzip.open(path) as file:
        while file.read(_BLOCK):
            if file.tell() > limit:
                size = f"{MAX_UNPACKED_BYTES >> 30} GiB and {MAX_UNPACKED_RATIO} times its size"
                raise FileFault(line, f"the file unpacks to more than the limit of {size}; unpack or split it", True)
