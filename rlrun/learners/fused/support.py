"""What the fused learner does not support, and so leaves to the torch learner."""

import msgspec

from rlrun.config.schema import Config
from rlrun.spaces.task import TaskSpec

MOST_PIXELS = 30_000_000  # in a batch. Their patches may take about 100 bytes for each.


def unsupported(config: Config, task: TaskSpec) -> str | None:
    """Names the first thing about this agent that the fused learner does not support, if there is one."""
    if task.observation.kind == "frames":
        if config.network.mixer == "qmix" and task.agents > 1 and not task.state_width:
            return "images as QMIX's state"
        rows = config.draws * (config.algorithm.sequence_length or 1) * task.agents
        if rows * config.network.frame_stack * task.observation.inputs > MOST_PIXELS:
            return f"batches of over {MOST_PIXELS:,} pixels"
    if config.network.action_ids and config.algorithm.sequence_length:
        return "sequences of logged episodes" if config.data else "sequences with action ids"
    if config.network.carry_width and not config.network.hidden:
        return "memory without a hidden layer"
    if config.network.torso != "auto":
        return f"network.torso={msgspec.json.encode(config.network.torso).decode()}"
    return None
