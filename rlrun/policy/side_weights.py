"""Takes one side's weights out of a file of several, and puts such a file together."""

from collections.abc import Sequence

from rlrun.networks.sides import side_prefix
from rlrun.records import StateDict


def sides_in(snapshot: StateDict) -> list[str]:
    """Names the sides that the weights play. There are none without `env.sides`."""
    task = snapshot["task"]
    return [side["side"] for side in task.get("sides") or [task] if side.get("side")]


def of_side(snapshot: StateDict, side: str) -> StateDict:
    """Gives weights like those of a run in which this side learned alone. It must be among `sides_in`."""
    if not snapshot["task"].get("sides"):
        return snapshot
    index = sides_in(snapshot).index(side)
    prefix = side_prefix(index)
    arrays = {name.removeprefix(prefix): own for name, own in snapshot["weights"].items() if name.startswith(prefix)}
    # The recorded return is that of all sides.
    record = {"record": {"steps": snapshot["record"]["steps"]}} if "record" in snapshot else {}
    return snapshot | {"task": snapshot["task"]["sides"][index], "weights": arrays} | record


def with_sides(snapshot: StateDict, sides: Sequence[StateDict]) -> StateDict:
    """Gives the snapshot with these weights for its sides."""
    arrays = {
        side_prefix(index) + name: own for index, side in enumerate(sides) for name, own in side["weights"].items()
    }
    return snapshot | {"weights": snapshot["weights"] | arrays}
