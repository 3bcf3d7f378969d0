"""When, by which command line and at which commit a run was started and resumed."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rlrun.errors import RunError
from rlrun.store.run_folder import RunFolder
from rlrun.system.files import retrying, write_text, writing_to


class Invocation(msgspec.Struct, frozen=True):
    """One `train` or `resume`. Earlier versions kept neither the command line nor the commit."""

    started: datetime
    command: str | None = None
    git_commit: str | None = None


class Origin(Invocation, frozen=True):
    """The command that began a run, and those that went on with it. These are keys of summary.json."""

    resumes: tuple[Invocation, ...] = ()


def this_invocation() -> Invocation:
    program, *arguments = sys.argv or [""]
    is_rlrun = Path(program).stem == "rlrun" or Path(program).parts[-2:] == ("rlrun", "__main__.py")
    command = shlex.join(["rlrun" if is_rlrun else program, *arguments]) if program else None
    return Invocation(datetime.now().astimezone().replace(microsecond=0), command, _git_commit())


def origin_of(folder: RunFolder) -> Origin:
    """Reads the run's origin. If the folder has no record of it, the start is the time of config.yaml."""
    for path in (folder.unfinished, folder.summary):
        with suppress(OSError, ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads(path.read_bytes()), Origin)
    written = (folder.config if folder.config.exists() else folder.path).stat().st_mtime
    return Origin(datetime.fromtimestamp(int(written)).astimezone())


def origin_after(invocation: Invocation, resumed: RunFolder | None) -> Origin:
    if resumed is None:
        return Origin(*msgspec.structs.astuple(invocation))
    earlier = origin_of(resumed)
    return replace(earlier, resumes=(*earlier.resumes, invocation))


@contextmanager
def marking_unfinished(folder: RunFolder, origin: Origin) -> Iterator[None]:
    """Keeps unfinished.json in the folder until the block has ended well. An error's message is added to it."""
    values = msgspec.to_builtins(origin)
    write_text(folder.unfinished, json.dumps(values, indent=2) + "\n")
    try:
        yield
    except Exception as error:
        with suppress(RunError):  # The disk may be full, and the first error is the one to report.
            write_text(folder.unfinished, json.dumps(values | {"error": str(error) or repr(error)}, indent=2) + "\n")
        raise
    with writing_to(folder.unfinished):
        retrying(lambda: folder.unfinished.unlink(missing_ok=True))


def _git_commit() -> str | None:
    """Gives the commit that is checked out in the working directory, if that lies in a repository."""
    command = ["git", "rev-parse", "--verify", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
