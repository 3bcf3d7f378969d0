"""One `eval` command: play saved weights, and show the episodes in whatever way is possible."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlrun.config.schema import Config
from rlrun.envs.probes.drift import require_sound
from rlrun.envs.reading.grid import Grid
from rlrun.envs.registry import render_modes
from rlrun.errors import UserError
from rlrun.evaluation.build import evaluators_of_weights
from rlrun.evaluation.evaluator import Episode, Evaluator, missing_key_warning, result_of, users_score
from rlrun.evaluation.garbage import collecting_garbage
from rlrun.evaluation.sides.results import joined_result
from rlrun.learners.devices import using_threads
from rlrun.policy.weights import load_network
from rlrun.records import EvalResult, GridPolicy, Listener, Notice, TextFrame
from rlrun.seeds import global_seed
from rlrun.system.generators import keeping_generators
from rlrun.views.video import Video
from rlrun.views.window import finds_display, open_window

DEFAULT_FPS = 30
Sink = Callable[[Any, int, int], None]  # takes a frame, its episode and its step


@dataclass(frozen=True)
class Viewing:
    render: bool
    fps: float | None
    video: Path | None


@collecting_garbage()
def run_evaluation(
    config: Config,
    weights: Path,
    episodes: int,
    seed: int,
    viewing: Viewing,
    listener: Listener,
    repeats_calls: bool = True,
    skill: float = 1.0,
) -> EvalResult:
    """With `repeats_calls`, the environment is as the run's callbacks left it."""
    score = users_score(config.eval.scorer, skill, seed)
    listener = keeping_generators()(listener)
    if score and not (config.has_env or viewing.render or viewing.video):
        with using_threads(config.threads), keeping_generators(global_seed(seed)):
            value = score(load_network(weights, config.network))
        return EvalResult(str(weights.parent), str(weights), 0, value, None, None, 0, [], score=value)
    with ExitStack() as closers:
        is_shown = bool(viewing.render or viewing.video)
        lanes = 1 if is_shown else min(config.eval.num_envs, episodes)
        evaluators = evaluators_of_weights(config, weights, seed, "score", closers, listener, lanes, skill, is_shown)
        evaluator, *other_sides = evaluators
        if is_shown and len(config.env.learning_sides) > 1:
            listener(Notice(f"the sides play each other, and the return is that of {evaluator.network.task.side}"))
        if not repeats_calls:  # The command names another environment than the run's.
            require_sound(evaluator.task)
        for refusal in evaluator.task.refusals:
            listener(Notice(f"the result may be wrong: {refusal.problem}", is_warning=True))
        if calls := evaluator.calls:
            verb = "repeating" if repeats_calls else "the environment is overridden, so it plays without"
            listener(Notice(f"{verb} the calls of the run's callbacks: {len(calls):,} in all, and last {calls[-1]}"))
            for own in evaluators:
                own.calls = calls if repeats_calls else []
        sinks, video = _open_sinks(evaluator, viewing, weights.parent, closers, listener)
        # An environment draws in one mode, so text beside a video plays the same episodes twice.
        played = [_play(evaluator, episodes, mode, sinks[mode]) for mode in sinks][-1]
        if viewing.render and evaluator.is_memoryless and (grid := evaluator.task.grid):
            listener(_grid_policy(evaluator, grid, played))
        each = [played, *(_play(side, episodes, None, []) for side in other_sides)]
        results = [result_of(own, config.log.info, expects_success=config.eval.metric == "success") for own in each]
        result = joined_result([own.task.spec for own in evaluators], results) if other_sides else results[0]
        scored = load_network(weights, config.network) if score and config.env.sides else evaluator.network
        for key in config.log.info:
            if key not in (result.info or {}) and result.capped < episodes:
                listener(missing_key_warning(key))
        return replace(
            result,
            run=str(weights.parent),
            weights=str(weights),
            exact_return=evaluator.exact_return(),
            exploitability=evaluator.exploitability(),
            optimal_return=evaluator.optimal_return(),
            score=score(scored) if score else None,
            video=str(video) if video else None,
        )


def _open_sinks(
    evaluator: Evaluator, viewing: Viewing, folder: Path, closers: ExitStack, listener: Listener
) -> tuple[dict[str | None, list[Sink]], Path | None]:
    """Gives the receivers of frames for each render mode, and the video that will be written."""
    task = evaluator.task
    video = viewing.video
    modes = render_modes(task) if viewing.render or video else ()
    has_pixels = "rgb_array" in modes
    fps = viewing.fps or task.render_fps or DEFAULT_FPS
    pixels: list[Sink] = []
    others: dict[str | None, list[Sink]] = {}
    if video and not has_pixels:
        raise UserError(f"{task.config.name} cannot make a video: `rgb_array` is not in its metadata's render_modes")
    if viewing.render:
        if has_pixels and finds_display() and (window := open_window(task.config.name, fps)):
            closers.enter_context(closing(window))
            pixels.append(lambda frame, *_: window.show(frame))
        elif "ansi" in modes:
            others["ansi"] = [lambda frame, episode, step: listener(TextFrame(str(frame), episode, step, 1 / fps))]
        elif has_pixels:
            video = video or folder / "eval.gif"
            listener(Notice(f"there is no display, so the episodes go to {video}"))
        elif "human" in modes:
            others["human"] = []
        else:
            listener(Notice(f"{task.config.name} has no render mode, so there is nothing to show", is_warning=True))
    if video:
        recording = closers.enter_context(Video(video, fps, listener))
        pixels.append(lambda frame, *_: recording.add(frame))
    return ({"rgb_array": pixels, **others} if pixels else others or {None: []}), video


def _play(evaluator: Evaluator, count: int, mode: str | None, sinks: list[Sink]) -> list[Episode]:
    def watch(episode: int, step: int) -> None:
        frame = evaluator.envs.render()
        for sink in sinks:
            sink(frame, episode, step)

    evaluator.open(mode)
    return (
        [evaluator.play(episode, watch) for episode in range(count)]
        if sinks
        else list(evaluator.episodes(range(count)))
    )


def _grid_policy(evaluator: Evaluator, grid: Grid, played: list[Episode]) -> GridPolicy:
    q_values = evaluator.q_table().reshape(*grid.cells.shape, -1)
    walks = ["".join(grid.arrows[action] for action in episode.actions) for episode in played]
    return GridPolicy(grid.cells, np.array(list(grid.arrows))[q_values.argmax(axis=-1)], q_values.max(axis=-1), walks)
