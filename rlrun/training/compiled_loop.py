"""The loop's cycles as one program, where the environment, the shaping and the learner are all compiled.

It calls the kernels that `EnvSource.collect` and `Agent.learn` call, in their order and one time step at a time. So
both ways give the same bits.
"""

import sys
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rlrun.acting.returns import FINISHED_ROWS
from rlrun.config.schema import Schedule, follows, value_at
from rlrun.kernels.clock import nanoseconds
from rlrun.kernels.compiled import bind, inlined, nogil_kernel, step_of
from rlrun.kernels.program import Program, run
from rlrun.learners.fused.learner import FusedLearner
from rlrun.records import Array
from rlrun.training.agent import Agent
from rlrun.training.compiled_shaping import shaping_steps
from rlrun.training.sources.adders import Adder
from rlrun.training.sources.env import EnvSource

LONGEST_SECONDS = 0.05  # of one call, since a signal and a time limit wait for its end
PHASES = ("act", "env", "store", "learn")
_ACT, _ENV, _STORE, _LEARN = range(4)

# The places in `Variables.counts`. `ReturnTracker`'s kernel returns the first two together.
_STEPS, _ROWS, _TIME_STEPS, _WAITED, _SERVED, _GREEDY, _IS_SOUND, _LONGEST, _PHASE, _CLOCK = range(10)


class Tables(NamedTuple):
    explore: Array
    select: Array
    step: Array
    check: Array
    store: Array
    learn: Array


class Variables(NamedTuple):
    """The last three are `[1]`. `lines` has a `_line` for epsilon, the learning rate and beta."""

    counts: Array
    spent: Array
    lines: Array
    epsilon: Array
    lr: Array
    beta: Array


class Rules(NamedTuple):
    lanes: int
    always_selects: bool
    longest_wait: int
    steps_a_round: int
    updates_a_round: int


class CompiledLoop:
    """`compiled_loop` makes one. Between its calls, the agent's own members hold all state."""

    def __init__(
        self, agent: Agent, source: EnvSource, learner: FusedLearner, shaped: Array, shaping: list[Any]
    ) -> None:
        self._agent = agent
        self._source = source
        self._learner = learner
        self._shaped = shaped
        self._shaping = shaping
        _, lr, beta = (variable[None] for variable in learner.variables)
        self._variables = Variables(
            np.zeros(10, np.int64), np.zeros(4, np.int64), np.zeros((3, 4)), np.zeros(1), lr, beta
        )
        self._build()

    def run(self, until: int, deadline: float) -> None:
        """Collects and learns up to that step, or that reading of `time.perf_counter`. It may stop sooner.

        It always ends with a time step, and leaves the updates that are then due to `Agent.learn`.
        """
        agent, source, learner = self._agent, self._source, self._learner
        counters, counts = agent.counters, self._variables.counts
        if self._room != source.open_episodes.room:
            self._build()
        # The first update and the ramp of a warm start need Python.
        is_ramping = agent.begins_gently and agent.warm_start.rate_factor(counters.steps) < 1
        learns = bool(learner.updates) and not is_ramping
        settings = (source.actor.exploration.epsilon, agent.lr_setting, agent.beta_setting)
        self._variables.lines[:] = [_line(setting, counters.seconds) for setting in settings]
        counts[: _SERVED + 1] = (
            counters.steps,
            source.returns.rows,
            counters.time_steps,
            counters.waited_time_steps,
            agent.schedule.served,
        )
        learner.variables.update[()] = learner.updates
        duration = int(1e9 * max(min(deadline - perf_counter(), LONGEST_SECONDS), 0))
        until = int(min(until, agent.scaling.next_step, sys.maxsize))
        failure = None
        source.is_adding = True
        try:
            self._run(until, duration, counters.episodes - source.returns.rows, self._room, learns)
        except Exception as error:
            if counts[_PHASE] != _ENV:
                raise
            failure = error
        self._take_counts()
        source.is_adding = False
        self._raise_fault(failure)

    def _take_counts(self) -> None:
        agent, source, spent = self._agent, self._source, self._variables.spent
        steps, rows, time_steps, waited, served, _, _, longest, *_ = self._variables.counts.tolist()
        source.returns.count(steps, rows)
        source.open_episodes.make_room(longest)
        agent.counters.time_steps = time_steps
        agent.counters.waited_time_steps = waited
        agent.schedule.served = served
        self._learner.updates = int(self._learner.variables.update)
        for phase, duration in zip(PHASES, spent.tolist(), strict=True):
            source.seconds[phase] += duration / 1e9
        spent[:] = 0

    def _raise_fault(self, failure: Exception | None) -> None:
        """Lets the parts word a fault of the last time step, which has not been stored."""
        source, counts = self._source, self._variables.counts
        if failure:
            source.envs.explain(failure)
        if counts[_GREEDY] < 0:
            raise source.actor.no_legal_action(0)
        if not counts[_IS_SOUND]:
            source.add(source.envs.rollout.first(1))

    def _build(self) -> None:
        """It is called again when the open episodes' actions have moved to a larger array."""
        source, config, counts = self._source, self._agent.config, self._variables.counts
        actor, rollout = source.actor, source.envs.rollout.first(1)
        steps, rows, time_steps = (counts[at : at + 1].reshape(()) for at in (_STEPS, _ROWS, _TIME_STEPS))
        parts = (
            [actor.exploring_step(time_steps, self._variables.epsilon.reshape(()), counts[_GREEDY:])],
            actor.selecting_steps(time_steps),
            [step_of(source.envs.compiled_step, 0)],
            [
                *actor.history_steps(),
                *self._shaping,
                step_of(source.is_sound, rollout, self._shaped, result=counts[_IS_SOUND:]),
            ],
            [
                source.returns.recording_step(rollout, self._shaped, steps, rows, counts),
                source.open_episodes.recording_step(rollout, counts[_LONGEST:]),
                *source.replay.adding_steps(rollout._replace(reward=self._shaped), actor.carries),
                *actor.advancing_steps(),
            ],
        )
        self._program = Program()
        tables = Tables._make([*map(self._program.table, parts), self._learner.program.table()])
        rounds = (config.steps_a_round, config.updates_a_round)
        rules = Rules(source.envs.count, actor.carries is not None, actor.exploration.longest_wait, *rounds)
        self._room = source.open_episodes.room
        self._run = bind(
            _cycle, tables, self._variables, rules, rollout.reward.ravel(), then=(int, int, int, int, bool)
        )


def compiled_loop(agent: Agent) -> CompiledLoop | None:
    """Gives None if a part of the cycle needs Python."""
    source, learner = agent.env_source, agent.learner
    if not (source and source.envs.compiled_step and type(source.adder) is Adder):
        return None
    if type(learner) is not FusedLearner or agent.background:
        return None
    rollout = source.envs.rollout.first(1)
    shaped = np.zeros_like(rollout.reward) if agent.config.shaping else rollout.reward
    shaping = shaping_steps(agent.config.shaping, rollout, shaped)
    return None if shaping is None else CompiledLoop(agent, source, learner, shaped, shaping)


def _line(setting: float | Schedule, seconds: float) -> tuple[float, float, float, float]:
    """Gives a schedule's start, end and length, and whether that is in episodes. The clock stands still in a call."""
    if isinstance(setting, Schedule) and (follows(setting, "steps") or follows(setting, "episodes")):
        return setting.start, setting.end, setting.steps or setting.episodes or 0, not setting.steps
    return 0, value_at(setting, 0, 0, seconds), 0, False


@inlined
def _value_on(line: Array, steps: int, episodes: int) -> Any:
    done = episodes if line[3] else steps
    return line[1] if done >= line[2] else line[0] + (line[1] - line[0]) * done / line[2]


@inlined
def _enter(variables: Variables, phase: int) -> Any:
    """Adds the time since the last call to the phase that ends, and gives the clock's reading."""
    counts = variables.counts
    before = counts[_CLOCK]
    variables.spent[counts[_PHASE]] += nanoseconds(counts[_CLOCK:]) - before
    counts[_PHASE] = phase
    return counts[_CLOCK]


@nogil_kernel
def _cycle(
    tables: Tables,
    variables: Variables,
    rules: Rules,
    reward: Array,
    until: int,
    duration: int,
    earlier_episodes: int,
    room: int,
    learns: bool,
) -> None:
    counts, lines = variables.counts, variables.lines
    deadline = nanoseconds(counts[_CLOCK:]) + duration
    while True:
        _enter(variables, _ACT)
        explored = max(counts[_STEPS] - counts[_WAITED] * rules.lanes, 0)
        variables.epsilon[0] = _value_on(lines[0], explored, earlier_episodes + counts[_ROWS])
        run(tables.explore, 1)
        if counts[_GREEDY] < 0:
            return
        if counts[_GREEDY] or rules.always_selects:
            run(tables.select, 1)

        _enter(variables, _ENV)
        run(tables.step, 1)

        _enter(variables, _STORE)
        run(tables.check, 1)
        if not counts[_IS_SOUND]:
            return
        run(tables.store, 1)
        is_waiting = counts[_WAITED] == counts[_TIME_STEPS] and counts[_WAITED] * rules.lanes < rules.longest_wait
        counts[_WAITED] += is_waiting and not reward.any()
        counts[_TIME_STEPS] += 1

        is_late = _enter(variables, _LEARN) >= deadline
        if is_late or counts[_STEPS] >= until or counts[_ROWS] >= FINISHED_ROWS or counts[_LONGEST] >= room:
            return
        rounds = counts[_STEPS] // rules.steps_a_round - counts[_SERVED] // rules.steps_a_round
        if rounds > 0:
            if not learns:
                return
            variables.lr[0] = _value_on(lines[1], counts[_STEPS], earlier_episodes + counts[_ROWS])
            variables.beta[0] = _value_on(lines[2], counts[_STEPS], earlier_episodes + counts[_ROWS])
            run(tables.learn, rounds * rules.updates_a_round)
            counts[_SERVED] = counts[_STEPS]
