"""The search that `tune` uses without `--search`. It is built around the starting config's own values."""

from collections.abc import Iterator, Sequence
from typing import Any

from rlrun.config.resolve import ConfigWithoutTask, resolve
from rlrun.config.schema import Config, Schedule
from rlrun.config.settings import Settings
from rlrun.errors import ConfigError, UserError
from rlrun.experiments.tuning.search import Axis, Choices, Range, Search, choices, overlap

EPSILON_STEPS = "algorithm.epsilon.steps"
EPSILON_SHARE = "algorithm.epsilon.share"


def default_search(settings: dict[str, Any], keep: Sequence[str]) -> Search:
    """Leaves out the keys in `keep`, and every value that conflicts with the config's `settings`."""
    search: Search = {}
    for key, axis in _default_axes(resolve(Settings(settings))):
        if isinstance(axis, Choices):
            axis = Choices([value for value in axis.values if _applies(settings, key, value)])
        if len(axis.values) > 1 if isinstance(axis, Choices) else _applies(settings, key, axis.high):
            search[key] = axis
    keep = [EPSILON_SHARE if kept == EPSILON_STEPS and EPSILON_SHARE in search else kept for kept in keep]
    for kept in keep:
        if not any(overlap(kept, key) for key in search):
            raise UserError(f"--keep {kept}: that is not searched; this config's search has {', '.join(search)}")
    if not (search := {key: axis for key, axis in search.items() if not any(overlap(kept, key) for kept in keep)}):
        raise UserError("--keep leaves nothing to search")
    return search


def _default_axes(config: Config) -> Iterator[tuple[str, Axis]]:
    algorithm, network = config.algorithm, config.network
    rates = Range(2e-5, 1e-3, "log") if config.env.api == "atari" else Range(2e-4, 1e-2, "log")
    yield "algorithm.lr.start" if isinstance(algorithm.lr, Schedule) else "algorithm.lr", rates
    if not config.is_estimated:  # An estimate is discounted by gamma, so it would favour the highest.
        yield "algorithm.gamma", choices([algorithm.gamma, 0.9, 0.95, 0.98, 0.99, 0.995, 0.998])
    # Long n-step returns are biased offline, since the logged policy differs from the learned one.
    lengths = [1, 2, 3] if config.is_offline else [1, 2, 3, 5, 8, 12, 20]
    if algorithm.td_lambda is None:
        yield "algorithm.n_step", choices([algorithm.n_step or 1, *lengths])
    else:
        yield "algorithm.td_lambda", choices([algorithm.td_lambda, 0.0, 0.3, 0.6, 0.8, 0.9, 0.95])
    yield "algorithm.batch_size", _multiples(algorithm.batch_size, 0.5, 2)
    if algorithm.target_tau < 1:
        taus = [min(algorithm.target_tau * factor, 1) for factor in (0.25, 0.5, 1, 2, 4)]
        yield "algorithm.target_tau", choices(taus)
    else:
        yield "algorithm.target_sync_updates", _multiples(algorithm.target_sync_updates, 0.1, 0.25, 0.5, 2.5, 5)
    if config.is_offline:
        weights = [0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
        yield "algorithm.cql", choices(weights if algorithm.cql == "auto" else [algorithm.cql, *weights])
        yield "algorithm.weight_decay", choices([config.weight_decay, 0.0, 0.01, 0.03, 0.1, 0.3])
    else:
        yield "algorithm.train_freq", _multiples(config.train_freq, 0.5, 2)
        if algorithm.epochs:
            yield "algorithm.epochs", _multiples(algorithm.epochs, 0.5, 2)
        if isinstance(epsilon := algorithm.epsilon, Schedule) and config.train.steps:
            shares = (0.05, 0.1, 0.2, 0.3, 0.5)
            if epsilon.steps:
                steps = [max(1, round(config.train.steps * share)) for share in shares]
                yield EPSILON_STEPS, choices([epsilon.steps, *steps])
            elif not epsilon.lengths:
                yield EPSILON_SHARE, choices([epsilon.share, *shares])
    if config.train.init_from is None:  # The weights of a warm start fix the network's shape.
        widths = [[max(1, round(width * factor)) for width in network.hidden] for factor in (0.5, 1, 2)]
        yield "network.hidden", choices(widths)
        is_open = isinstance(config, ConfigWithoutTask) and "network.mixer" in config.open_keys  # It may be none.
        if network.mixer != "none" and not is_open:
            yield "network.mixer", choices(["vdn", "qmix"])


def _multiples(value: int, *factors: float) -> Choices:
    return choices([max(1, round(value * factor)) for factor in (1, *factors)])


def _applies(settings: dict[str, Any], key: str, value: Any) -> bool:
    try:
        resolve(Settings(settings, {key: value}))
    except ConfigError:
        return False
    return True
