"""A batch of environments that runs on and on, and gives its transitions in step."""

from collections.abc import Mapping

import numpy as np

from tfrl.envs.backlog import BEGAN, CUT, Backlog
from tfrl.envs.batch import EnvBatch, Episode, derive_seeds
from tfrl.envs.stepper import Stepper
from tfrl.types import Array, Transition
from tfrl.wrappers.pipeline import Pipeline


class Runner(Stepper):
    """Gives a transition of every sub-environment at a time, and counts them.

    Attributes:
        steps: The transitions that it has given, over all sub-environments.
        clock: The steps that it has made, counting those that gave no transitions.
        began: Marks those of the last transitions that were their episode's first.
        cut: Marks those that lie at a cut which the backlog has made in an episode.
        episodes: The episodes that the last step ended.
    """

    def __init__(self, envs: EnvBatch, pipeline: Pipeline | None, seed: int) -> None:
        super().__init__(envs, pipeline)
        self.seed, self.steps, self.clock = seed, 0, 0
        self.episodes: list[Episode] = []
        self.backlog = Backlog(self.num_envs)
        self.reset(derive_seeds(seed, self.num_envs))
        self.began, self.cut = self.starting, self._nobody

    def begin_anew(self) -> None:
        """Drops the open episodes, which the pipeline's stages as they now are have not seen."""
        assert self.pipeline
        self._before = self.pipeline.initial_state(self.num_envs)
        self.backlog = Backlog(self.num_envs)
        [seed] = np.random.SeedSequence([self.seed, self.clock]).generate_state(1) >> 1
        self.reset(derive_seeds(int(seed), self.num_envs))

    def step(self, action: Array, extras: Mapping[str, Array] | None = None) -> Transition | None:
        """Makes a step, and returns what `align` does."""
        return self.align(self.carry_out(action, extras or {}))

    def align(self, rows: Transition) -> Transition | None:
        """Counts the step that was just made. Returns None while a row for some is still due."""
        idle, began = self.last_step.idle, self.last_starting
        self.clock += self.num_envs
        self.episodes = list(self.finished.values())
        if idle is None and (self.envs.independent or self.backlog.is_empty()):
            self.began, self.cut = began, self._nobody
        else:
            rows = rows.replace(extras={**rows.extras, BEGAN: began, CUT: self._nobody})
            oldest = self.backlog.pass_on(rows, ~self._nobody if idle is None else ~idle)
            if oldest is None:
                return None
            extras = dict(oldest.extras)
            self.began, self.cut = extras.pop(BEGAN), extras.pop(CUT)
            rows = oldest.replace(extras=extras)
        self.steps += self.num_envs
        return rows
