"""Reads the numbers of `log.info` from the info of an episode's last step."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlrun.envs.task import Task
from rlrun.errors import RunError


def info_numbers(infos: Iterable[Any], task: Task, where: str) -> list[float]:
    """Gives a number for each of the task's keys, or NaN. A team gets the mean over the agents that report one."""
    agents = len(task.lineup.members) if task.lineup else task.spec.agents
    means = []
    for key in task.info_keys:
        reported = [info[key] for info in infos if isinstance(info, Mapping) and info.get(key) is not None]
        numbers = [number for value in reported for number in _numbers(value, agents, key, where)]
        means.append(sum(numbers) / len(numbers) if numbers else math.nan)
    return means


def _numbers(value: Any, agents: int, key: str, where: str) -> list[float]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or array.size not in (1, agents) or np.isinf(array).any():
        expected = "one finite number" + ", or one for each agent" * (agents > 1)
        raise RunError(f"{where}: info[{key!r}] is {reprlib.repr(value)}, and log.info needs {expected}")
    return [number for number in array.astype(float).ravel().tolist() if not math.isnan(number)]
