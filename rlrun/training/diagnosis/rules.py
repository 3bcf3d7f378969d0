"""The rules of the diagnosis, as pure functions of a run's figures.

A false alarm costs as much as a miss, so each rule asks for a clear case. None depends on the units of the rewards.
"""

import math
from operator import attrgetter

import numpy as np

from rlrun.config import schema
from rlrun.evaluation.selection.baseline import Baseline
from rlrun.records import Finding
from rlrun.spaces.clocks import clock_warning
from rlrun.training.diagnosis.figures import LIMITS, Figures, Rewards, Series

STANDARD_ERRORS = 3
DEAD_SHARE = 0.9
LOOPING_SHARE = 0.2
HIGH_EPSILON = 0.5
SOLVING_RATE = 0.9  # of success
VALUE_MARGIN = 0.5  # as a share of the bound
SLOW_SHARE, SLOW_STEP, SLOW_SECONDS = 0.85, 0.001, 3
_LONGEST_HORIZON = 1e9  # stands for that of gamma 1
_ADDS_NO_GOAL = (schema.GoalDistance, schema.Potential, schema.Scale, schema.Clip)


def diagnose(figures: Figures) -> list[Finding]:
    """While a run goes on, and after an early stop, this gives only what more steps would hardly change."""
    if figures.stopped == "return":
        return []
    if not figures.updates:
        rules = [no_updates] if _has_reached_limit(figures) else []
    else:
        rules = [no_reward, values_too_large, dead_units, epsilon_high, clock_input, slow_environment]
        if _has_reached_limit(figures) and not figures.has_opposing_sides:  # A sum over opposing sides means nothing.
            rules += [no_better_than_random, stuck_in_loop, eval_below_training, still_rising]
    return [Finding(rule.__name__, text) for rule in rules if (text := rule(figures))]


def no_updates(run: Figures) -> str | None:
    if run.config.is_offline:
        return "The run ended before its first update. Raise train.time_limit."
    rollout_steps = run.config.replay.rollout_steps
    key, value = (
        ("replay.rollout_steps", rollout_steps) if rollout_steps else ("algorithm.train_freq", run.config.train_freq)
    )
    return (
        f"The run ended after {run.steps:,} steps, before its first update. Train for longer, or lower "
        f"algorithm.learning_starts ({run.config.learning_starts:,}) or {key} ({value:,})."
    )


def no_reward(run: Figures) -> str | None:
    """Finds rewards that are all 0, or one constant cost in episodes that never terminate."""
    is_late = (run.share_done or 0) >= 0.5 and run.steps >= 10_000 and run.episodes >= 10
    has_own_goal = not all(isinstance(term, _ADDS_NO_GOAL) for term in run.config.shaping)
    if (
        run.config.algorithm.imitation
        or not (_has_reached_limit(run) or is_late)
        or not _is_uninformative(run.raw_rewards)
    ):
        return None
    if (has_own_goal and not _is_uninformative(run.shaped_rewards)) or np.ptp(run.evaluations.mean.tolist() or 0):
        return None
    if run.config.is_offline:
        return "No reward was ever seen: the logged rewards tell no action from another. Log games that earn one."
    cost = run.raw_rewards.least
    seen = f"each of {run.steps:,} steps gave {cost:.4g}" + (", and no episode terminated" if cost else "")
    return (
        f"No reward was ever seen: {seen}. Train for longer, reward new observations (algorithm.novelty), "
        "make untried actions look good (network.initial_q), or reward progress (shaping)."
    )


def values_too_large(run: Figures) -> str | None:
    value = run.values.between(0.9 * run.steps, run.steps).average()
    low, high = value_range(run)
    # The margin covers the value unit too, since a new network's outputs have that size whatever the rewards.
    size = max(abs(run.shaped_rewards.least), abs(run.shaped_rewards.greatest), run.value_unit)
    initial = run.config.network.initial_q
    if not _has_reached_limit(run):  # Optimism may still wear off.
        size = max(size, 4 * abs(initial))
    if not (value > high + VALUE_MARGIN * max(high, size) or value < low - VALUE_MARGIN * max(-low, size)):
        return None
    bound = f"at most {high:.4g}" if value > high else f"at least {low:.4g}"
    remedy = "Lower algorithm.lr, or slow the target network (algorithm.target_sync_updates, algorithm.target_tau)."
    if initial and abs(value) <= 2 * abs(initial):
        remedy = f"Bring network.initial_q ({initial:.4g}) closer to that, or train for longer."
    elif run.config.is_offline:
        remedy = "Raise algorithm.cql, or lower algorithm.lr."
    elif run.config.replay.rollout_steps:
        remedy = "Lower algorithm.lr, or raise algorithm.td_lambda."
    return f"The values exceed what the rewards allow: the mean Q-value is {value:.4g}, and can be {bound}. {remedy}"


def value_range(run: Figures) -> tuple[float, float]:
    """Bounds every discounted return that the rewards seen so far can add up to.

    Some steps of reward r and then a terminal one of R are worth a weighted mean of r / (1 - gamma) and R, and so lie
    between the two. Munchausen's terms, CQL's penalty and the novelty bonus count as further rewards.
    """
    algorithm, rewards = run.config.algorithm, run.shaped_rewards
    (low, high), (last_low, last_high) = rewards.going_on, rewards.terminal
    if run.config.network.mixer != "none":  # A team goes on after some of its agents have terminated.
        low, high = last_low, last_high = run.agents * rewards.least, run.agents * rewards.greatest
    below = 0.0
    above = (algorithm.penalty_weight + run.largest_bonus) * run.value_unit
    if algorithm.munchausen:
        below = schema.value_at(algorithm.munchausen_alpha, 0) * algorithm.munchausen_floor * run.value_unit
        above += algorithm.munchausen_tau * math.log(run.actions) * run.value_unit
    horizon = _horizon(run)
    return min((low + below) * horizon, last_low + below, 0), max((high + above) * horizon, last_high + above, 0)


def dead_units(run: Figures) -> str | None:
    """The threshold is high, because healthy ReLU networks often have half of a layer inactive."""
    if (
        run.dead_share is None
        or run.dead_share < DEAD_SHARE
        or _is_solved(run)
        or _is_uninformative(run.shaped_rewards)
    ):
        return None
    network = run.config.network
    others = [f"network.{name}" for name in ("layer_norm", "standardize") if getattr(network, name) is False]
    return (
        f"Most units are dead: {run.dead_share:.0%} of the last hidden layer give the same output for every input. "
        f"Lower algorithm.lr{', or turn on ' + ' or '.join(others) if others else ''}."
    )


def clock_input(run: Figures) -> str | None:
    return clock_warning(run.clocks)


def slow_environment(run: Figures) -> str | None:
    """The remedies are settings, since a run that followed the clock would not repeat."""
    if run.env_seconds < max(SLOW_SHARE * run.loop_seconds, SLOW_STEP * run.steps, SLOW_SECONDS):
        return None
    config = run.config
    side_by_side = "env.arenas or env.num_envs" if config.env.is_live else "env.workers and env.num_envs"
    remedies = [f"step several copies at once ({side_by_side})"]
    if config.replay.rollout_steps:
        remedies.append("learn more from each step (leave out replay.rollout_steps)")
    elif config.updates_a_round < 4 * config.steps_a_round:
        remedies.append("learn more from each step (algorithm.train_freq: 1, gradient_steps: 4 and weight_decay: 1)")
    cost = f"{run.env_seconds / run.loop_seconds:.0%} of the time, at {1e3 * run.env_seconds / run.steps:.3g} ms a step"
    return f"The environment takes {cost}. It would help to {', or '.join(remedies)}."


def epsilon_high(run: Figures) -> str | None:
    setting = run.config.algorithm.epsilon
    epsilon = run.final_epsilon
    if epsilon is None or epsilon <= HIGH_EPSILON:
        return None
    if isinstance(setting, schema.Schedule) and epsilon > setting.end:
        remedy = f"Lower algorithm.epsilon.share ({setting.share:g}), or give the run only the limit that ends it."
        for unit, length in setting.lengths.items():
            remedy = f"Set algorithm.epsilon.{unit} ({length:,.10g}) to a part of the run, or train for longer."
    elif _has_reached_limit(run) and not _is_solved(run):
        remedy = "Let algorithm.epsilon end lower, such as at 0.05."
    else:
        return None
    if not _has_reached_limit(run):
        return f"Epsilon will not fall in time: it is still {epsilon:.2f} at the step limit. {remedy}"
    return f"Epsilon never fell: it ended at {epsilon:.2f}, so most actions in training were random. {remedy}"


def no_better_than_random(run: Figures) -> str | None:
    """Compares the best weights with random play. Where the lead is within the noise, training's returns decide."""
    random, best, success = run.random_play, run.best_return, run.best_success
    if random is None or best is None or _is_solved(run) or (success or 0) >= SOLVING_RATE:
        return None
    lead = best - random.mean
    rounding = 1e-6 * abs(random.mean)
    doubt = STANDARD_ERRORS * math.hypot(run.best_error, random.error) + rounding
    # Training's returns are not comparable in self-play, with `eval.env`, or with exact returns.
    is_alike = not (run.config.env.takes_turns or run.config.eval.env or run.has_exact_returns)
    training = run.returns if is_alike else run.returns.between(0, 0)
    has_learned = _has_learned(training, run.steps, random)
    if lead > doubt or (lead > rounding if has_learned is None else lead > -doubt and has_learned):
        return None
    returns_vary = random.error > rounding or lead < -rounding or np.ptp(training.mean.tolist() or 0) > rounding
    if not (returns_vary or success == 0):  # Every policy seen earned the same return.
        return None
    figures = f"the best weights earn {best:.4g}, and random play {random.mean:.4g}"
    remedy = (
        "Check that the observation shows what the reward depends on. If rewards are rare, train for longer or reward "
        "progress (shaping)."
    )
    if run.config.is_offline:
        remedy = "Log more episodes, or better ones."
    return f"The policy is no better than random play: {figures}. {remedy}"


def _has_learned(returns: Series, steps: int, random: Baseline) -> bool | None:
    """Whether training's last fifth is well above random play, or a little above that and clearly above its start.

    Gives None if it or random play has too few episodes to tell.
    """
    early, late = returns.between(0, 0.1 * steps), returns.between(0.8 * steps, steps)
    if len(late.mean) < 2 or late.weight.sum() < 10:
        return None
    trained = late.average()
    variance = _episode_variance(late)
    error = math.sqrt(variance / late.weight.sum())
    rounding = 1e-6 * abs(random.mean)
    if trained - random.mean > 2 * math.hypot(error, random.error) + rounding:
        return True
    early_error = math.sqrt(variance / max(early.weight.sum(), 1))
    if trained > random.mean and trained - early.average() > STANDARD_ERRORS * math.hypot(error, early_error):
        return True
    return None if trained - random.mean > 2 * error + rounding else False


def stuck_in_loop(run: Figures) -> str | None:
    """Reports loops only where terminating pays more or training did better, since many tasks reward staying put."""
    looping, reward = run.endings.looping, run.endings.loop_reward
    does_ending_pay = run.raw_rewards.terminal[1] > reward * _horizon(run)
    if looping < LOOPING_SHARE or not (does_ending_pay or run.has_exact_returns or eval_below_training(run)):
        return None
    return (
        f"The greedy policy is stuck in a loop: in {looping:.0%} of the episodes, even the best weights repeat a few "
        "steps until they are cut off. Train for longer, or make loops cost more (a lower algorithm.gamma, or the "
        "shaping term `step`). If the observation hides something, try network.memory."
    )


def eval_below_training(run: Figures) -> str | None:
    """Compares the best evaluation with the end of training, so one bad evaluation says nothing."""
    settings = run.config.eval
    late = run.returns.between(0.8 * run.steps, run.steps)
    if settings.scorer or run.config.env.takes_turns or run.best_return is None or not len(run.evaluations.mean):
        return None
    if len(late.mean) < 2 or late.weight.sum() < 10:
        return None
    trained = late.average()
    best = max(float(run.evaluations.mean.max()), run.best_return)
    progress = trained - min(best, np.nanmin(_tenths(run.returns, run.steps)))
    # If both played alike, an evaluation's episodes would vary as those of training do.
    variance = _episode_variance(late)
    error = math.sqrt(variance * (1 / late.weight.sum() + (0 if run.has_exact_returns else 1 / settings.episodes)))
    if trained - best <= max(STANDARD_ERRORS * error, 0.5 * progress, 0.1 * max(abs(trained), abs(best))):
        return None
    if causes := [f"eval.{name}" for name in ("env", "epsilon", "max_episode_steps") if getattr(settings, name)]:
        remedy = f"Check {' and '.join(causes)}, which training does not share."
    else:
        remedy = (
            "The policy relies on its random actions: train for longer, lower algorithm.epsilon, or set eval.epsilon."
        )
    return f"Evaluation is far below training: at best {best:.4g}, against {trained:.4g} late in training. {remedy}"


def still_rising(run: Figures) -> str | None:
    is_logged = not (run.config.is_offline or run.config.env.takes_turns)
    rise = late_rise(run.returns if is_logged else run.evaluations, run.steps)
    if rise is None or _has_peaked(run) or _is_solved(run):
        return None
    train = run.config.train
    limit = "train.steps" if train.steps else "train.episodes" if train.episodes else "train.time_limit"
    remedy = f"Raise {limit}: `rlrun resume` takes it, and goes on from here."
    if written := [key for key in run.config.schedules if attrgetter(key)(run.config).lengths]:
        remedy = f"Raise {limit} in a new run, and with it the length of {' and '.join(written)}."
    return f"The return was still rising: from {rise[0]:.4g} to {rise[1]:.4g} in the last 30% of the run. {remedy}"


def _has_peaked(run: Figures) -> bool:
    """Whether a rise in training's return is explained by less exploration, and not by a better policy.

    That is so if an early evaluation came near the best. With few or noisy ones, it is so if epsilon fell until late.
    """
    evaluations = run.evaluations
    if len(evaluations.mean) >= 3:
        best = evaluations.mean.max()
        lowest = np.nanmin([*evaluations.mean, *_tenths(run.returns, run.steps)])
        if run.evaluation_error <= (margin := 0.1 * (best - lowest)):
            return bool(evaluations.step[evaluations.mean >= best - margin][0] <= 0.8 * run.steps)
    epsilon = run.config.schedules.get("algorithm.epsilon")
    return bool(epsilon and (run.final_epsilon != epsilon.end or (epsilon.steps or 0) > 0.7 * run.steps))


def late_rise(series: Series, steps: int) -> tuple[float, float] | None:
    """Gives the level before the run's last 30% and at its end, if a tenth of all progress lies between the two.

    The earlier level is the best tenth's, so a recovery from a dip is no rise. The rise must also go on to the end,
    and the second half must bring over a third of the progress: on a large task, returns creep up for ever.
    """
    tenths = _tenths(series, steps)
    late = series.between(0.5 * steps, steps)
    if len(late.mean) < 5 or np.isnan(tenths[:5]).all() or np.isnan(tenths[7:9]).all():
        return None
    earlier, last = float(np.nanmax(tenths[:7])), float(tenths[9])
    progress = last - np.nanmin(tenths)
    # Second differences measure the noise without the trend. Each has six times an entry's variance.
    error = math.sqrt(np.mean(np.diff(late.mean, 2) ** 2) / 6 * 2 / (len(late.mean) / 5))
    is_clear = last - earlier > max(0.1 * progress, error / 2, 1e-6 * abs(last))
    goes_on = last > np.nanmax(tenths[7:9]) - error and last - np.nanmin(tenths[7:9]) > 0.1 * progress
    keeps_pace = last - np.nanmax(tenths[:5]) > max(0.35 * progress, STANDARD_ERRORS * error)
    return (earlier, last) if is_clear and goes_on and keeps_pace else None


def _episode_variance(series: Series) -> float:
    """Estimates one episode's variance from how the entries' means scatter."""
    return float(np.sum(series.weight * (series.mean - series.average()) ** 2) / (len(series.mean) - 1))


def _tenths(series: Series, steps: int) -> list[float]:
    return [series.between(steps * part / 10, steps * (part + 1) / 10).average() for part in range(10)]


def _has_reached_limit(run: Figures) -> bool:
    return run.stopped in LIMITS


def _horizon(run: Figures) -> float:
    return 1 / max(1 - run.config.algorithm.gamma, 1 / _LONGEST_HORIZON)


def _is_uninformative(rewards: Rewards) -> bool:
    """Whether the rewards are all 0, or one cost with no termination. A constant gain may be perfect balancing."""
    is_constant = rewards.least == rewards.greatest
    return is_constant and (rewards.least == 0 or (rewards.least < 0 and not rewards.has_terminated))


def _is_solved(run: Figures) -> bool:
    """The best weights reach the known optimum or threshold, or never fail and earn the most at every step."""
    best = -math.inf if run.best_return is None else run.best_return
    if run.optimal_return is not None:
        return best >= run.optimal_return - 0.05 * abs(run.optimal_return)
    if run.reward_threshold is not None and best >= run.reward_threshold:
        return True
    earned = run.endings.lasting_reward
    rewards = run.raw_rewards
    is_greatest = earned is not None and earned >= 0 and math.isclose(earned, rewards.greatest, rel_tol=1e-6)
    return is_greatest and not _is_uninformative(rewards)
