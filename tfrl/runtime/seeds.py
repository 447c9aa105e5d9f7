"""From a run's seed to those of its stateless random ops."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """The independent sources of randomness in a run. The numbers are part of exact resume."""

    ACTING = 0
    UPDATING = 1
    RANDOM_ACTIONS = 2
    REPLAY = 3
    INITIAL_OBSERVATIONS = 4
    DATASET = 5
    DATASET_STARTS = 6
    HINDSIGHT = 7


def stream_key(seed: int, stream: Stream) -> int:
    """The first half of a stream's stateless seeds. The second half is a counter."""
    return int(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64)[0] >> 1)
