"""One `check` command: play an environment at random, and say how rlrun reads it and what would go wrong."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from rlrun.acting.checks import first_fault, is_sound
from rlrun.acting.returns import RewardCopies
from rlrun.config.resolve import resolve
from rlrun.config.schema import Config, LogConfig
from rlrun.config.settings import Settings
from rlrun.envs.probes.drift import refusals_of, require_sound
from rlrun.envs.probes.random_play import advance, choose_at_random
from rlrun.envs.probes.recording import Recording
from rlrun.envs.probes.sides import refuse_opposing_sides
from rlrun.envs.registry import open_task, open_vector_env
from rlrun.envs.resolving import resolve_with_task
from rlrun.envs.task import Task
from rlrun.envs.vector_env import VectorEnv
from rlrun.errors import ConfigError, RlrunError, RunError
from rlrun.evaluation.evaluator import open_eval_task
from rlrun.evaluation.trained import load_side
from rlrun.records import Array, CheckResult, Event, Listener, Notice, Waiting
from rlrun.spaces.clocks import ClockWatch
from rlrun.spaces.task import TaskSpec
from rlrun.system.cluster import require_reachable
from rlrun.system.generators import keeping_generators

SECONDS, MOST_STEPS, RECORDED_STEPS = 3.0, 20_000, 100
LARGE_INPUT, LARGE_REWARD = 100.0, 100.0
LIKELY_LIMIT = 20  # A single agent's task with fewer steps than this more likely has a fixed number of rounds.
_STREAM = "check"


@dataclass
class Play:
    """What random play showed. The ranges are the least and the greatest value."""

    recording: Recording
    reward_copies: RewardCopies
    clocks: ClockWatch
    steps: int = 0
    env_seconds: float = 0.0
    returns: list[float] = field(default_factory=list)
    side_returns: list[Array] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    terminated_at: list[int] = field(default_factory=list)  # the lengths of those episodes that no limit cut off
    inputs: tuple[float, float] = (math.inf, -math.inf)
    rewards: tuple[float, float] = (math.inf, -math.inf)


def run_check(settings: Settings, on_waiting: Listener) -> CheckResult:
    """A fault of the environment becomes one of the result's `problems`. Only waits for a live game are passed on."""
    config = resolve(settings)
    result = CheckResult(config.env.name)

    def listener(event: Event) -> None:
        if isinstance(event, Waiting):
            on_waiting(event)
        elif isinstance(event, Notice) and event.text not in result.warnings:
            result.warnings.append(event.text)

    if config.env.ray:
        try:
            require_reachable(config.env.ray, "env.ray")
        except ConfigError as error:
            result.warnings.append(f"this check runs on this machine, and training would fail: {error}")
    with keeping_generators(0), ExitStack() as closers:
        try:
            env = replace(config.env, workers=0)
            task = open_task(env, config.seed, closers, listener, config.network, load_side)
            result.spaces = _describe(task.spec)
            result.problems += map(str, refusals_of(task))
            result.warnings += task.notices
            config, task = resolve_with_task(settings, task)
            result.spaces = _describe(task.spec) | _describe_sides(task)
            if task.spec.takes_turns:
                result.spaces["self-play target"] = config.self_play.target
            if config.env.stepping != "each":
                open_vector_env(task, 1, config.seed, _STREAM)
            envs = open_vector_env(task.first_lane().logging(LogConfig()), 1, config.seed, _STREAM)
            play = _play_at_random(envs, config.seed)
            _summarize(play, config, task, result)
            result.follows_seed = play.recording.repeats_in(envs)
            if not result.follows_seed:
                seeded = "the seed of each Reset" if env.is_live else "self.np_random after super().reset(seed=seed)"
                result.warnings.append(
                    "the same seed and actions gave another episode, so runs will not repeat or resume exactly; "
                    f"draw from {seeded}, and keep nothing from earlier episodes"
                )
            if not env.shares_connection:
                _try_second_copy(config, envs, play, closers, listener, result)
            elif (env.arenas or 1) > 1 and result.follows_seed:
                _try_all_arenas(task, config.seed, play, result)
            refuse_opposing_sides(task, config.network.mixer)
            if config.eval.env:
                require_sound(open_eval_task(config, closers, listener, 1), "eval.")
        except RlrunError as error:
            result.problems.append(str(error))
    return result


def _play_at_random(envs: VectorEnv, seed: int) -> Play:
    rollout, spec = envs.rollout, envs.task.spec
    random = np.random.default_rng(seed)
    envs.restart({0: 0})
    is_sound(rollout, rollout.reward)  # It compiles now, before the clock starts.
    play = Play(Recording.begin(0, rollout), RewardCopies(envs.task), ClockWatch(spec.observation))
    # Beside a side that sees other things, an image's bytes pass for numbers.
    hides_images = any(side.observation.dtype != spec.observation.dtype for side in spec.sides)
    spans = [] if hides_images else list(spec.observation.spans())
    total = 0.0
    deadline = perf_counter() + SECONDS
    while play.steps < MOST_STEPS and perf_counter() < deadline:
        _step_at_random(envs, random, play)
        if not is_sound(rollout, rollout.reward):
            raise RunError(f"{envs.task.config.name}, {first_fault(rollout, rollout.reward, play.steps)}")
        if play.steps < RECORDED_STEPS and perf_counter() < deadline - SECONDS / 2:
            play.recording.add(rollout)
        play.steps += 1
        play.clocks.record(rollout)
        if play.reward_copies.is_possible:
            play.reward_copies.record(rollout)
        if rollout.player_reward is None:
            total += float(np.sum(rollout.reward * (1 if rollout.reward_weight is None else rollout.reward_weight)))
        else:
            total += rollout.player_reward.item(0)  # the first seat's
        play.rewards = _widened(
            play.rewards, rollout.reward if rollout.player_reward is None else rollout.player_reward
        )
        for part, span in spans:
            if part.is_measure or part.is_frame:
                play.inputs = _widened(play.inputs, rollout.obs[0, 0, :, span].view(part.stored_as) * part.scale)
        if rollout.episode_end.item():
            play.returns.append(total)
            if rollout.info is not None:
                play.side_returns.append(rollout.info[0, 0].copy())
            play.lengths.append(rollout.episode_step.item())
            if rollout.terminal.any() and (rollout.final_alive is None or not rollout.final_alive.any()):
                play.terminated_at.append(play.lengths[-1])
            total = 0.0
        advance(envs)
    return play


def _step_at_random(envs: VectorEnv, random: np.random.Generator, play: Play | None = None) -> None:
    choose_at_random(envs, random)
    started = perf_counter()
    envs.step(0)
    if play:
        play.env_seconds += perf_counter() - started


def _summarize(play: Play, config: Config, task: Task, result: CheckResult) -> None:
    result.steps = play.steps
    result.episodes = len(play.returns)
    result.steps_per_second = play.steps / play.env_seconds
    result.reward_range = list(play.rewards)
    result.input_range = list(play.inputs) if math.isfinite(play.inputs[0]) else None
    if play.returns:
        result.random_return = float(np.mean(play.returns))
        result.mean_length = float(np.mean(play.lengths))
        if play.side_returns:
            result.side_returns = dict(zip(task.config.sides, np.mean(play.side_returns, axis=0).tolist(), strict=True))
    elif task.step_limit is None:
        result.warnings.append(
            f"no episode ended in {play.steps:,} steps; if none ever does, set env.max_episode_steps"
        )
    if warning := play.reward_copies.warning():
        result.warnings.append(warning)
    if warning := play.clocks.warning():
        result.warnings.append(warning)
    _look_for_hidden_limit(play, task, result)
    are_inputs_raw = result.input_range and config.network.standardize is False
    if are_inputs_raw and (largest := max(map(abs, play.inputs))) > LARGE_INPUT:
        result.warnings.append(f"inputs reach {largest:.4g} in size; set `network.standardize: auto`, or scale them")
    are_rewards_raw = config.algorithm.reward_scale == 1 and not config.shaping
    if are_rewards_raw and (largest := max(map(abs, play.rewards))) > LARGE_REWARD:
        result.warnings.append(f"rewards reach {largest:.4g} in size; set `algorithm.reward_scale: auto`")
    if play.rewards == (0, 0) and not config.shaping:
        result.warnings.append("random play earned no reward, so learning may need shaping or a long exploration")


def _look_for_hidden_limit(play: Play, task: Task, result: CheckResult) -> None:
    """Warns if most episodes terminate at the same step and none later, which suggests an unreported time limit."""
    longest = max(play.lengths, default=0)
    count = play.terminated_at.count(longest)
    if task.spec.takes_turns or longest < 2 or count < max(2, len(play.lengths) / 2):
        return
    which = "every episode terminates" if count == len(play.lengths) else "most episodes terminate"
    result.spaces["episode ends"] = f"{which} at step {longest}"
    if task.config.is_team or longest >= LIKELY_LIMIT:
        settings = f"set `env.max_episode_steps: {longest}` and `env.limit_is_truncation: true`"
        remedy = "report it as Truncated" if task.config.is_live else settings
        result.warnings.append(
            f"{which} at step {longest}; if that is a time limit which the observation does not show, {remedy}"
        )


def _try_second_copy(
    config: Config, first: VectorEnv, play: Play, closers: ExitStack, listener: Listener, result: CheckResult
) -> None:
    needs_several = config.env.num_envs > 1 and config.env.stepping == "each"
    if config.eval.shared_env and not needs_several:
        return
    try:
        task = open_task(replace(config.env, workers=0), config.seed, closers, listener, config.network, load_side)
    except RlrunError as error:
        outcome = "set env.num_envs: 1" if needs_several else "evaluation will use the training copy"
        (result.problems if needs_several else result.warnings).append(
            f"a second copy cannot be built ({error}); {outcome}"
        )
        return
    second = open_vector_env(task.first_lane().encoded_as(first.task.spec), 1, config.seed, _STREAM)
    if result.follows_seed:
        result.copies_agree = play.recording.repeats_in(second)
        if not result.copies_agree:
            result.warnings.append(
                "two copies gave different episodes from the same seed and actions, so evaluation plays in another "
                "world than training; make the world follow from env.kwargs, or set `eval.shared_env: true`"
            )
    if first.can_replay_actions and _disturbs(second, first, play, bool(result.follows_seed)):
        result.problems.append(
            "resetting one copy changes the episode of another, so the copies drive one simulator; "
            "set `eval.shared_env: true` and `env.num_envs: 1`"
        )


def _try_all_arenas(task: Task, seed: int, play: Play, result: CheckResult) -> None:
    """Plays the recorded steps in the first arena again, while the others play too."""
    envs = open_vector_env(task.first_lanes(task.config.arenas or 1), 1, seed, _STREAM)
    envs.restart(dict.fromkeys(range(envs.count), 0))
    if not play.recording.repeats_in(envs):
        result.warnings.append(
            "an arena's episode changes when the others play too, so runs will not resume exactly; "
            "give each arena its own state and its own random generator"
        )


def _disturbs(second: VectorEnv, first: VectorEnv, play: Play, follows_seed: bool) -> bool:
    """Whether resetting `second` changes the episode of `first`. Without a seed, the sign is that it never ends."""

    def reset_second() -> None:
        with keeping_generators():
            second.restart({0: 1})

    if follows_seed:
        return not play.recording.repeats_in(first, reset_second)
    if len(play.lengths) < 10 or min(play.lengths) < 2:
        return False
    first.restart({0: 0})
    random = np.random.default_rng(0)
    for _ in range(3 * max(play.lengths)):
        reset_second()
        _step_at_random(first, random)
        if first.rollout.episode_end.item():
            return False
        advance(first)
    return True


def _describe(spec: TaskSpec) -> dict[str, str]:
    """Gives a line for each agent's observation and actions. Agents that are all alike share theirs."""
    is_alike = spec.is_homogeneous
    lines = (
        {"players" if spec.takes_turns else "agents": ", ".join(member.name for member in spec.team)}
        if spec.team
        else {}
    )
    for member in spec.members[:1] if is_alike else spec.members:
        parts = []
        for part in member.observation.parts:
            kind = "an image" if part.is_frame else "numbers" if part.is_measure else f"choices of {list(part.sizes)}"
            kind = part.describe_codes() if part.codes else kind
            if part.rows:
                kind = f"a set of up to {part.shape[0]} rows" + ", which the actions pick" * part.rows.is_picked
            stored = f", stored as {part.shape}" * bool(part.shrinking)
            where = "".join(f"[{key!r}] " for key in part.path)
            parts.append(f"{where}{kind}" + f" of shape {part.given_shape}" * (not (part.sizes or part.rows)) + stored)
        whose = "" if is_alike else f" of {member.name}"
        action = member.action
        lines[f"observation{whose}"] = f"{member.observation.describe()}: {'; '.join(parts)}"
        combined = f", the combinations of {list(action.sizes)}" * bool(action.shape)
        described = action.describe() if action.branched else f"{action.count}{combined}"
        described = "a list of ids at each step" if spec.id_bits else described
        lines[f"actions{whose}"] = described + ", with a mask" * (spec.needs_mask() and not spec.team)
    return lines | ({"global state": f"{spec.state_width} numbers"} if spec.state_width else {})


def _describe_sides(task: Task) -> dict[str, str]:
    lines = {}
    for side, places in task.lineup.places.items() if task.lineup else ():
        player = f"played by {name}" if (name := task.config.played_by.get(side)) else "learns"
        lines[f"side {side}"] = f"{', '.join(task.everyone[place].name for place in places)}; {player}"
    return lines


def _widened(bounds: tuple[float, float], values: Array) -> tuple[float, float]:
    return min(bounds[0], float(values.min())), max(bounds[1], float(values.max()))
