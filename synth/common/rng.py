"""Keyed random streams, which make results independent of task order and worker count."""

import hashlib

import numpy as np


def create_rng(seed: int, *stream_key: str | int) -> np.random.Generator:
    """Create the generator of the stream that `stream_key` names under the run's `seed`.

    The derivation and every key are part of the data format: a change to either alters the output
    for a given seed, so a resumed run would no longer match its existing files.
    """
    digest = hashlib.sha256("/".join(map(str, (seed, *stream_key))).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16], "little"))


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a value between positive `low` and `high` whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** rng.random())
