"""Gathers the figures for the diagnosis, and warns as soon as a finding is sure."""

import math
from dataclasses import dataclass, replace

import gymnasium

from rlrun.config.schema import Config, follows, value_at
from rlrun.evaluation.selection.baseline import Baseline
from rlrun.evaluation.selection.best import BestAndLast, Endings
from rlrun.records import Finding, StateDict
from rlrun.store.run_folder import RunFolder
from rlrun.training.diagnosis.clocks import clocks_in
from rlrun.training.diagnosis.figures import LIMITS, Figures, Rewards, evaluations_of, series_of
from rlrun.training.diagnosis.rules import diagnose
from rlrun.training.diagnosis.units import dead_share
from rlrun.training.hooks.base import Hook, RunContext, Timer
from rlrun.training.hooks.evaluation import EvaluationHook
from rlrun.training.hooks.metrics import MetricsHook
from rlrun.training.sources.source import no_seconds

FIRST_INTERVAL = 5000


@dataclass
class DiagnosisHook(Hook):
    """Only reads the run, and plays no episodes. It counts dead units only in a run that plays."""

    context: RunContext
    best: BestAndLast
    log: MetricsHook
    evaluation: EvaluationHook | None

    def __post_init__(self) -> None:
        self.timer = Timer("auto", first=FIRST_INTERVAL)
        self._judge = self.evaluation.judge if self.evaluation else None
        self._warned: list[str] = []

    def start(self, folder: RunFolder, state: StateDict | None) -> None:
        self._warned = state["warned"] if state else []

    def run(self) -> None:
        for finding in () if self.context.limits.reached() else self.findings(None):
            if finding.code not in self._warned:
                self._warned.append(finding.code)
                self.context.warn(finding.text)

    def state_dict(self) -> StateDict:
        return {"warned": self._warned}

    def findings(self, stopped: str | None) -> list[Finding]:
        """`stopped` is what ended the run, or None while it goes on."""
        found = diagnose(figures := self._figures(stopped))
        # The optimum costs as much as an evaluation, so it is computed only if it might clear a finding.
        if found and self._judge and figures.has_exact_returns:
            return diagnose(replace(figures, optimal_return=self._judge.optimal_return()))
        return found

    def _figures(self, stopped: str | None) -> Figures:
        agent, config = self.context.agent, self.context.config
        best, log, evaluation = self.best, self.log, self.evaluation
        networks = [team.learner.network for team in agent.teams]
        replays = [team.source.replay for team in agent.teams]
        dead = None
        if agent.env_source and config.network.hidden and agent.schedule.has_begun:
            dead = max((share for share in map(dead_share, networks, replays) if share is not None), default=None)
        clocks = map(clocks_in, replays, (network.task.observation for network in networks))
        is_exact = bool(self._judge and self._judge.is_exact)
        endings = Endings(*best.best_endings)
        if self._judge and is_exact and best.weights and stopped in LIMITS:
            endings = Endings(looping=self._judge.share_never_ending(best.weights))
        raw, shaped = (Rewards(*map(tuple, extremes)) for extremes in agent.source.reward_extremes.tolist())
        best_error = best.best_error or 0.0
        eval_timer = evaluation.timer if evaluation else Timer()
        spent = self.context.clock.spent
        return Figures(
            config=config,
            stopped=stopped,
            share_done=self.context.limits.outlook()[0],
            steps=agent.counters.steps,
            updates=agent.learner.updates,
            episodes=agent.counters.episodes,
            final_epsilon=_final_epsilon(config, agent.source.epsilon, stopped),
            raw_rewards=raw,
            shaped_rewards=shaped,
            value_unit=max(float(network.value_unit) for network in networks),
            agents=max(network.task.agents for network in networks),
            actions=max(network.task.action.combinations for network in networks),
            returns=series_of(log.rows, "return", "episodes", log.timer.step_after),
            values=series_of(log.rows, "mean_q", "updates", log.timer.step_after),
            evaluations=evaluations_of(log.rows, eval_timer.step_after, best.best_step),
            best_return=best.best_return,
            dead_share=dead,
            clocks=list(dict.fromkeys(name for names in clocks for name in names)),
            endings=endings,
            has_exact_returns=is_exact,
            reward_threshold=_reward_threshold(config),
            best_error=best_error,
            evaluation_error=best_error * math.sqrt((best.best_episodes or 0) / (config.eval.episodes or 1)),
            best_success=max((row["eval_success"] for row in log.rows if "eval_success" in row), default=None),
            random_play=Baseline(*best.random_play) if best.random_play else None,
            has_opposing_sides=len(networks) > 1 or bool(evaluation and evaluation.shortlist.takes_last),
            largest_bonus=float(config.algorithm.novelty),
            env_seconds=spent["env"],
            loop_seconds=sum(spent[phase] for phase in no_seconds()),
        )


def _reward_threshold(config: Config) -> float | None:
    """Gives the return at which Gymnasium calls the task solved, unless the config changes the task."""
    env = config.env
    spec = gymnasium.registry.get(env.name)
    is_changed = env.kwargs or env.wrappers or env.max_episode_steps or config.eval.env or config.eval.scorer
    return None if is_changed or not spec else spec.reward_threshold


def _final_epsilon(config: Config, now: float | None, stopped: str | None) -> float | None:
    """Gives epsilon at the run's end, or None if the run does not explore or its end cannot be foreseen."""
    if now is None or stopped in LIMITS:
        return now
    epsilon = config.train.with_length(config.algorithm.epsilon)
    is_foreseen = stopped is None and follows(epsilon, "steps")
    return value_at(epsilon, config.train.steps) if is_foreseen and config.train.steps else None
