"""Reads episode files into a `Dataset`."""

from rlrun.config.schema import DataConfig
from rlrun.data.dataset import Dataset
from rlrun.data.files import episode_files
from rlrun.data.scan import Scan
from rlrun.errors import UserError
from rlrun.records import Listener, Notice

_MAX_LISTED = 10


def read_dataset(data: DataConfig, listener: Listener) -> Dataset:
    """Reads the episodes to train on. It warns of skipped episodes, and raises if none is left."""
    dataset, _ = read_all(data, listener)
    left_out = ""
    if count := len(dataset.skipped):
        rest = [f"and {count - _MAX_LISTED:,} more; `rlrun inspect` lists all problems"] if count > _MAX_LISTED else []
        left_out = "\n  ".join(
            [f"left out {count:,} faulty episode{'s' * (count != 1)}:", *dataset.skipped[:_MAX_LISTED], *rest]
        )
    if not len(dataset.state):
        raise UserError("; ".join(filter(None, [no_episode(data), left_out])))
    if left_out:
        listener(Notice(left_out, is_warning=True))
    return dataset


def read_all(data: DataConfig, listener: Listener) -> tuple[Dataset, Scan]:
    """Returns the data set, which may be empty, and the scan, which holds the problems that were found."""
    files = episode_files(data.paths)
    scan = Scan(data)
    try:
        scan.read(files, listener)
        if len(scan.widths) > 1 and not data.pad_states:
            # The most common width counts as right, even if the first state has another.
            usual = scan.widths.most_common(1)[0][0]
            if usual != next(iter(scan.widths)):
                scan = Scan(data, (usual, scan.width_places[usual]))
                scan.read(files, listener)
        dataset = scan.rows.finish(scan.files, tuple(scan.skipped))
    except MemoryError:
        where = f"{files[max(scan.files - 1, 0)]}, after {scan.rows.episodes:,} episodes"
        raise UserError(f"the memory ran out in {where}; read fewer files, or set data.max_episodes") from None
    if lost := scan.lost_rewards:
        problem = f"{lost[0]}: the Reward of a Truncated line is not used ({len(lost):,} in all)"
        remedy = "write that step as an ordinary line, and the state after it as the Truncated one"
        listener(Notice(f"{problem}; {remedy}", is_warning=True))
    return dataset, scan


def no_episode(data: DataConfig) -> str:
    return f"no episode in {', '.join(data.paths)}: one needs a line with Done true, or two lines"
