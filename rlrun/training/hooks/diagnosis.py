"""Gathers the figures for the diagnosis, and warns as soon as a finding is sure."""

import math
from dataclasses import replace

import gymnasium

from rlrun.config.schema import Config, follows, value_at
from rlrun.evaluation.baseline import Baseline
from rlrun.evaluation.best import Endings
from rlrun.evaluation.judge import Judge
from rlrun.records import Finding, Notice, StateDict
from rlrun.training.diagnosis.clocks import clocks_in
from rlrun.training.diagnosis.figures import LIMITS, Figures, Rewards, evaluations_of, series_of
from rlrun.training.diagnosis.rules import diagnose
from rlrun.training.diagnosis.units import dead_share
from rlrun.training.env_source import EnvSource
from rlrun.training.hooks.base import Hook, RunView
from rlrun.training.hooks.evaluation import EvaluationHook


class DiagnosisHook(Hook):
    """It only reads the run, and plays no episode of its own. `judge` is the one that chooses the best weights."""

    every_steps, first_interval = "auto", 5000

    def __init__(self, judge: Judge | None) -> None:
        self._judge = judge
        self._warned: list[str] = []

    def start(self, view: RunView, state: StateDict | None) -> None:
        self._warned = state["warned"] if state else []
        self._batch = view.agent.source.replay.empty_batch()

    def run(self, view: RunView) -> None:
        for finding in () if view.limits.reached() else self.findings(view, None):
            if finding.code not in self._warned:
                self._warned.append(finding.code)
                view.listener(Notice(finding.text, is_warning=True))

    def state_dict(self, view: RunView) -> StateDict:
        return {"warned": self._warned}

    def findings(self, view: RunView, stopped: str | None) -> list[Finding]:
        found = diagnose(figures := self.figures(view, stopped))
        if found and self._judge and figures.has_exact_returns:  # The optimum costs as much as an evaluation.
            return diagnose(replace(figures, optimal_return=self._judge.optimal_return()))
        return found

    def figures(self, view: RunView, stopped: str | None) -> Figures:
        agent, config, network, best = view.agent, view.agent.config, view.agent.learner.network, view.best
        source, log, dead, endings = agent.source, view.hooks["metrics"], None, Endings(*best.best_endings)
        if isinstance(source, EnvSource) and config.network.hidden and agent.schedule.has_begun:
            dead = dead_share(network, source.replay, self._batch)
        evaluation = view.hooks["evaluation"]
        is_exact = bool(self._judge and self._judge.is_exact)
        if self._judge and is_exact and best.weights and stopped in LIMITS:
            endings = Endings(looping=self._judge.share_never_ending(best.weights))
        raw, shaped = (Rewards(*map(tuple, extremes)) for extremes in source.reward_extremes.tolist())
        return Figures(
            config=config,
            stopped=stopped,
            share_done=view.limits.outlook()[0],
            steps=view.steps,
            updates=agent.learner.updates,
            episodes=agent.counters.episodes,
            final_epsilon=_final_epsilon(view, stopped),
            raw_rewards=raw,
            shaped_rewards=shaped,
            value_unit=float(network.value_unit),
            agents=network.task.agents,
            actions=network.task.action.combinations,
            returns=series_of(view.rows, "return", "episodes", log.step_after),
            values=series_of(view.rows, "mean_q", "updates", log.step_after),
            evaluations=evaluations_of(view.rows, evaluation.step_after, best.best_step),
            best_return=best.best_return,
            dead_share=dead,
            clocks=clocks_in(source.replay, network.task.observation),
            endings=endings,
            has_exact_returns=is_exact,
            reward_threshold=_reward_threshold(config),
            best_error=best.best_error or 0.0,
            evaluation_error=(best.best_error or 0.0)
            * math.sqrt((best.best_episodes or 0) / (config.eval.episodes or 1)),
            best_success=max((row["eval_success"] for row in view.rows if "eval_success" in row), default=None),
            random_play=Baseline(*best.random_play) if best.random_play else None,
            has_opposing_sides=isinstance(evaluation, EvaluationHook) and evaluation.takes_last,
        )


def _reward_threshold(config: Config) -> float | None:
    """It holds only for the task as it was registered."""
    env, spec = config.env, gymnasium.registry.get(config.env.name)
    is_changed = env.kwargs or env.wrappers or env.max_episode_steps or config.eval.env or config.eval.scorer
    return None if is_changed or not spec else spec.reward_threshold


def _final_epsilon(view: RunView, stopped: str | None) -> float | None:
    config = view.agent.config
    epsilon = config.train.with_length(config.algorithm.epsilon)
    if config.is_offline:
        return None
    if stopped in LIMITS:
        return view.agent.epsilon
    is_foreseen = stopped is None and follows(epsilon, "steps")
    return value_at(epsilon, config.train.steps) if is_foreseen and config.train.steps else None
