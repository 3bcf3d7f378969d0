"""Chooses the hooks of a run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from rlrun.config.schema import Config
from rlrun.evaluation.validation import Validation
from rlrun.records import Listener
from rlrun.system.generators import keeping_generators
from rlrun.training.agent import Agent
from rlrun.training.builder import selector_for_evaluation
from rlrun.training.dataset_source import DatasetSource
from rlrun.training.env_source import EnvSource
from rlrun.training.game_source import GameSource
from rlrun.training.hooks.base import Hook
from rlrun.training.hooks.callbacks import CallbackHook
from rlrun.training.hooks.checkpoint import CheckpointHook
from rlrun.training.hooks.codes import CodeRangeHook
from rlrun.training.hooks.diagnosis import DiagnosisHook
from rlrun.training.hooks.estimate import EstimateHook
from rlrun.training.hooks.evaluation import EvaluationHook, ValidationHook
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.hooks.past_weights import PastWeightsHook
from rlrun.training.hooks.progress import ProgressHook
from rlrun.training.hooks.repeatability import RepeatabilityHook
from rlrun.training.hooks.team_reward import TeamRewardHook
from rlrun.training.hooks.warm_start import WarmStartHook

# An entry gives its hook for a config, or None where it does not apply.
EXTRA_HOOKS: dict[str, Callable[[Config], Hook | None]] = {}


def build_hooks(agent: Agent, closers: ExitStack, listener: Listener, callbacks: Sequence[Any] = ()) -> dict[str, Hook]:
    """Hooks that are due together run in this order, so whatever adds metrics comes before the row is written."""
    config, source = agent.config, agent.source
    with keeping_generators():
        users = CallbackHook(config, callbacks)
    make_selector = partial(selector_for_evaluation, agent.learner)
    evaluation = EvaluationHook(agent, make_selector, closers, listener, has_callbacks=bool(users.callbacks))
    hooks: dict[str, Hook] = {}
    if isinstance(source, EnvSource):
        hooks["repeatability"] = RepeatabilityHook(source, evaluation.second_copy)
        if source.reward_copies.is_possible:
            hooks["team_reward"] = TeamRewardHook(source.reward_copies)
    if agent.learner.network.task.observation.has_codes:
        hooks["codes"] = CodeRangeHook()
    hooks["evaluation"] = evaluation
    if config.train.init_from:
        hooks["warm_start"] = WarmStartHook()
    if isinstance(source, GameSource):
        hooks["past_weights"] = PastWeightsHook(source.past_network, evaluation.judge)
    if isinstance(source, DatasetSource):
        hooks["validation"] = ValidationHook(config, Validation(config, source.replay, source.returns, agent.learner))
        if config.is_estimated and config.eval.episodes and config.eval.extra_share:
            hooks["estimate"] = EstimateHook(config, source.dataset)
    hooks |= {name: hook for name, make in EXTRA_HOOKS.items() if (hook := make(config))}
    return hooks | {
        "metrics": MetricsHook(config, closers),
        "callbacks": users,
        "diagnosis": DiagnosisHook(evaluation.judge),
        "checkpoint": CheckpointHook(config),
        "progress": ProgressHook(),
    }
