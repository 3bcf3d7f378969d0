"""Every random stream of a run is a pure function of its seed, so that no generator needs saving."""

from hashlib import blake2b


def derive_key(seed: int, stream: str, *numbers: int) -> int:
    """63 random bits for a named stream, such as ("train", lane, episode)."""
    name = "/".join(map(str, (seed, stream, *numbers)))
    return int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), "little") >> 1


def episode_seed(seed: int, stream: str, lane: int, episode: int) -> int:
    # 31 bits: simulators often pass their seed on to a C int.
    return derive_key(seed, stream, lane, episode) >> 32


def global_seed(seed: int) -> int:
    """Gives 32 bits for the global generators, which must not repeat the numbers of a generator seeded with `seed`."""
    return derive_key(seed, "global") >> 31
