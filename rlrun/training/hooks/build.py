"""Builds a run's evaluation, and chooses the copy of the environment that it plays in."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import msgspec

from rlrun.envs.probes.drift import require_sound
from rlrun.envs.probes.sides import opposing_agents
from rlrun.envs.registry import open_task
from rlrun.envs.task import Task
from rlrun.errors import RlrunError
from rlrun.evaluation.calls import CallFilter
from rlrun.evaluation.evaluator import open_eval_task
from rlrun.evaluation.selection.best import BestAndLast
from rlrun.evaluation.selection.judge import Judge, OutOfTimeError
from rlrun.evaluation.selection.shortlist import Shortlist
from rlrun.evaluation.selection.sides import SideShortlists
from rlrun.evaluation.trained import load_side
from rlrun.learners.learner import Learner
from rlrun.records import Notice
from rlrun.spaces.inputs import InputLayout
from rlrun.system.stopping import Stopped
from rlrun.training.builder import selector_for_evaluation
from rlrun.training.hooks.base import RunContext
from rlrun.training.hooks.callbacks import CallbackHook
from rlrun.training.hooks.evaluation import EvaluationHook
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.sources.env import EnvSource

_SHARES = "so evaluation uses the training copy between its episodes, as with `eval.shared_env: true`"
_OPPOSED = (
    "{} and {} play against each other, so the team's return cannot choose the best weights, and the last are taken; "
    "env.sides gives each side its own best weights, and eval.metric or eval.scorer choose by a figure of your own"
)


@dataclass(frozen=True)
class EvalCopy:
    """Where evaluation plays. `task` is None if it plays nothing."""

    task: Task | None = None
    is_from_eval_env: bool = False
    second_copy: Task | None = None
    """The task, if it is a further copy of the training environment."""
    lender: EnvSource | None = None
    """The source, if evaluation borrows its first lanes."""

    def require_sound(self) -> None:
        """Refuses an `eval.env` that no new run may use."""
        if self.task and self.is_from_eval_env:
            require_sound(self.task, "eval.")


def eval_copy_for(context: RunContext, callbacks: CallbackHook, closers: ExitStack) -> EvalCopy:
    """Builds a copy only if evaluation plays, and if the training copy cannot or should not serve."""
    config, listener = context.config, context.listener
    if not (config.eval.episodes and config.can_be_judged):
        return EvalCopy()
    source = context.agent.env_source
    lanes = min(config.eval.num_envs, config.eval.episodes)
    always_plays = _always_plays(context, callbacks)
    is_scored = config.eval.scorer and not always_plays
    if source and config.env.shares_connection and not (config.eval.env or is_scored):
        return EvalCopy(source.task.first_lanes(min(lanes, source.envs.count)), lender=source)
    if config.eval.env or (config.env.api in ("atari", "turn-based") and not is_scored):
        return EvalCopy(open_eval_task(config, closers, listener, lanes), is_from_eval_env=bool(config.eval.env))
    if is_scored or not source:
        return EvalCopy()
    own = source.task.first_lane()
    is_exact = source.task.model and context.agent.learner.network.layout == InputLayout() and not always_plays
    if lanes > 1 and not is_exact:
        return EvalCopy(open_eval_task(config, closers, listener, lanes))
    if is_exact or config.env.stepping != "each":  # Nothing plays, or training leaves its first copy idle.
        return EvalCopy(own)
    if not config.eval.shared_env:
        in_process = msgspec.structs.replace(config.env, workers=0)
        try:
            second = open_task(in_process, config.seed, closers, listener, config.network, load_side)
            second = second.first_lane().resumed_from(own.spec).encoded_as(own.spec)
        except RlrunError as error:
            listener(Notice(f"a second copy cannot be built ({error}), {_SHARES}"))
        else:
            return EvalCopy(second, second_copy=second)
    return EvalCopy(own, lender=source)


def build_evaluation(
    context: RunContext,
    copy: EvalCopy,
    best: BestAndLast,
    log: MetricsHook,
    callbacks: CallbackHook,
    closers: ExitStack,
) -> EvaluationHook | None:
    """Gives None if evaluation is off, or if the run has neither an environment nor a scorer."""
    config, agent, limits = context.config, context.agent, context.limits
    if not (config.eval.episodes and config.can_be_judged):
        return None
    is_summed = config.network.mixer == "none" and config.eval.metric == "return" and not config.eval.scorer
    has_sides = bool(agent.source.spec.sides)
    if opposed := copy.task and is_summed and not config.env.sides and opposing_agents(copy.task):
        context.listener(Notice(_OPPOSED.format(*opposed)))

    def check_stop() -> None:
        if limits.stop.is_made():
            raise Stopped
        if limits.is_overdue():
            raise OutOfTimeError

    call_filter = CallFilter(config, closers, context.listener)

    def judge_of(learner: Learner, task: Task | None) -> Judge:
        return Judge(
            config,
            task,
            learner.network,
            selector_for=partial(selector_for_evaluation, learner),
            always_plays=_always_plays(context, callbacks),
            stage=lambda: agent.source.stage,
            calls=lambda: call_filter.taken(agent.source.calls),
            check_stop=check_stop,
        )

    if has_sides and not config.eval.scorer:
        judges = [judge_of(side.learner, copy.task) for side in agent.teams]
        shortlist: Shortlist = SideShortlists(config, agent.learner.network, judges, best)
    else:  # A scorer gets one policy for all sides, and so judges them together.
        shortlist = Shortlist(config, judge_of(agent.learner, None if has_sides else copy.task), best, bool(opposed))
    may_skip = config.eval.every == "auto" and not config.is_offline
    return EvaluationHook(best, context, shortlist, log, callbacks, copy.lender, may_skip)


def _always_plays(context: RunContext, callbacks: CallbackHook) -> bool:
    """Whether episodes are needed beside a score or an exact return: for their info, or for a callback."""
    config = context.config
    return config.has_env and bool(callbacks.names or config.log.info or config.eval.metric != "return")
