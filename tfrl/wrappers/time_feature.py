"""The stage that shows the agent how much of its time limit has passed."""

from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.types import Array
from tfrl.wrappers.stage import Features, Inputs, Stage


class TimeFeature(Stage):
    """Appends the share of the time limit that has passed (Pardo et al. 2018, arXiv:1712.00378)."""

    reads_steps = True

    def __init__(self, features: Features, time_limit: int | None) -> None:
        if time_limit is None:
            raise UsageError("time_feature needs a time limit: set max_episode_steps.")
        self._time_limit = time_limit
        self.features = features.append("time", low=[0], high=[1])

    def transform_observation(self, xp: Any, inputs: Inputs, state: Array) -> tuple[Inputs, Array]:
        share = xp.asarray(inputs.steps / self._time_limit, np.float32)
        return inputs._replace(numbers=xp.concatenate([inputs.numbers, share], 1)), state
