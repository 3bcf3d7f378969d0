"""What `auto` means for `eval.every` and `log.every`."""

from typing import Literal

from rlrun.config.schema import Config

EVALUATIONS_A_RUN, LOG_ROWS_A_RUN = 20, 100
SHORTEST_EVAL_INTERVAL = 1000

Interval = int | Literal["auto"] | None
"""A number of steps. `auto` remains where the run's length is unknown, and then doubles as the steps do."""


def eval_interval(config: Config) -> Interval:
    if config.eval.every == "auto" and config.train.steps:
        return max(SHORTEST_EVAL_INTERVAL, config.train.steps // EVALUATIONS_A_RUN)
    return config.eval.every


def log_interval(config: Config) -> Interval:
    if config.log.every == "auto" and config.train.steps:
        return max(config.shortest_default_log_interval, config.train.steps // LOG_ROWS_A_RUN)
    return config.log.every
