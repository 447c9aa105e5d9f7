"""A switchback trial (arXiv:2009.00148), in which the controller and the learner take turns."""

import dataclasses
from typing import Any

import numpy as np

from tfrl.eval.statistics import held_out_fit, mean_interval

# A block has a period of each turn. Without a controller, its turn is one more for exploring.
BLOCK, CONTROLLER_TURN, POLICY_TURN = 4, 0, 1
_FIRST_LENGTH = 200  # steps in a period of an endless stream
_LONGEST_EPISODE = 2_000  # that counts as one period
_NOMINAL_EPISODE = 1_000  # steps, over which a stream without episodes sums its figures
_MOST_BLOCKS = 250
_QUARTERS = 4
_START_NUMBERS = 16


@dataclasses.dataclass
class Period:
    """A turn of the controller or the learner in one environment.

    Attributes:
        number: Its place among all turns, in the order in which they began.
        rewards: The sum in each quarter of a stream's period. An episode has all in the last.
        costs: The same for the costs.
        start: The first numbers of its first observation.
    """

    number: int
    steps: int = 0
    rewards: list[float] = dataclasses.field(default_factory=lambda: [0.0] * _QUARTERS)
    costs: list[float] = dataclasses.field(default_factory=lambda: [0.0] * _QUARTERS)
    start: list[float] = dataclasses.field(default_factory=list)


class Trial:
    """Shares out blocks of four periods in random order, and records what each period earns.

    One is the controller's. In one, the policy acts as it would if it were saved, and in two it
    explores.

    A period is an episode. In a stream, it is a number of steps, whose first half does not count,
    as the other side's actions still linger there. If the learner's lead falls off within the
    second half, they linger for longer, and the trial starts again with twice the length.

    Attributes:
        turns: The turn of each environment's open period.
        length: The steps in a period, or None while periods are episodes.
        blocks: The periods of each complete block, in the order of their turns, oldest block first.
    """

    def __init__(self, num_envs: int, seed: int, time_limit: int | None, shares: bool) -> None:
        """Unless it `shares` the steps with a controller, all periods are the learner's."""
        self._seed, self._shares, self._count = seed, shares, 0
        self._episode_steps, self._episodes = float(time_limit or _NOMINAL_EPISODE), 0
        self._is_long = bool(time_limit and time_limit > _LONGEST_EPISODE)  # which is for good
        self.turns = np.zeros(num_envs, int)
        self._restart(None if time_limit and not self._is_long else _FIRST_LENGTH)

    def note_starts(self, numbers: np.ndarray) -> None:
        """Sees the numbers of each environment's observation, before its step."""
        for period, row in zip(self._open, numbers, strict=True):
            if not period.steps:
                period.start = row[:_START_NUMBERS].tolist()

    def record(self, index: int, reward: float, cost: float, episode: int | None) -> Period | None:
        """Adds an environment's step, which may end an `episode` of so many steps.

        Returns:
            The period, if this step has ended it.
        """
        period, length = self._open[index], self.length
        quarter = _QUARTERS * period.steps // length if length else -1
        period.steps += 1
        period.rewards[quarter] += reward
        period.costs[quarter] += cost
        if episode:
            self._episodes += 1
            self._episode_steps += (episode - self._episode_steps) / self._episodes
        self._is_long |= (episode or (0 if length else period.steps)) > _LONGEST_EPISODE
        if length and episode and not self._is_long:
            self._restart(None)
        elif not length and self._is_long:
            self._restart(_FIRST_LENGTH)
        elif not length and episode and episode != period.steps:  # It began inside that episode.
            self._open[index] = Period(period.number)
        elif period.steps == length or (episode and not length):
            self._begin(index)
            self._close(period)
            return period
        return None

    def drop(self, which: np.ndarray) -> None:
        """Begins the periods of these environments again, as their episodes were cut."""
        for index in np.flatnonzero(which):
            self._open[index] = Period(self._open[index].number)

    def turn(self, period: Period) -> int:
        """Says whose period it is. The very first one is the controller's."""
        block, place = divmod(period.number, BLOCK)
        order = np.random.default_rng([self._seed, block]).permutation(BLOCK)
        return int(order[place]) if block else place

    def total(self, sums: list[float]) -> float:
        """Turns a period's rewards or costs into an episode's sum."""
        return sum(sums[2:]) * (2 * self._episode_steps / self.length if self.length else 1)

    def totals(self, field: str, count: int) -> np.ndarray:
        """The "rewards" or "costs" [turns, blocks] of the last so many blocks."""
        sums = [self.total(getattr(x, field)) for block in self.blocks[-count:] for x in block]
        return np.reshape(sums, (-1, BLOCK)).T

    def fair_returns(self, count: int) -> np.ndarray:
        """The `totals` of rewards, less what is due to how each episode began."""
        blocks, totals = self.blocks[-count:], self.totals("rewards", count)
        starts = [[block[turn].start for block in blocks] for turn in range(BLOCK)]
        if self.length or not self._shares or len(blocks) < 3 or not all(map(all, starts)):
            return totals
        spread = (totals - totals.mean(1, keepdims=True)).ravel()
        luck = held_out_fit(np.reshape(starts, (spread.size, -1)), spread)
        return totals - luck.reshape(totals.shape)

    def unit(self) -> str:
        """Says what the totals are sums over."""
        return f"{self._episode_steps:,.0f} steps" if self.length else "an episode"

    def state(self) -> dict[str, Any]:
        """Returns what `restore` needs. Another thread may go on recording meanwhile."""
        periods = [*self._open], [*self._waiting], [x for block in [*self.blocks] for x in block]
        return {
            "periods": [[dataclasses.asdict(each) for each in group] for group in periods],
            "numbers": [self._count, self._episode_steps, self._episodes, self._is_long],
            "length": self.length,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Takes up what `state` has returned."""
        self._open, self._waiting, done = ([Period(**x) for x in xs] for xs in state["periods"])
        self.blocks = [done[start : start + BLOCK] for start in range(0, len(done), BLOCK)]
        self._count, self._episode_steps, self._episodes, self._is_long = state["numbers"]
        self.length = state["length"]
        self.turns[:] = [*map(self.turn, self._open)]

    def _restart(self, length: int | None) -> None:
        self.length, self.blocks, self._waiting = length, list[list[Period]](), list[Period]()
        self._count += -self._count % BLOCK
        self._open = [Period(0)] * len(self.turns)
        for index in range(len(self.turns)):
            self._begin(index)

    def _begin(self, index: int) -> None:
        self._open[index], self._count = Period(self._count), self._count + 1
        self.turns[index] = self.turn(self._open[index])

    def _close(self, period: Period) -> None:
        self._waiting.append(period)
        block = [each for each in self._waiting if each.number // BLOCK == period.number // BLOCK]
        if len(block) == BLOCK:
            self._waiting = [each for each in self._waiting if each not in block]
            block.sort(key=self.turn)
            self.blocks = [*self.blocks, block][-_MOST_BLOCKS:]
            if self.length and self._shares and self._lead_falls_off():
                self._restart(2 * self.length)

    def _lead_falls_off(self) -> bool:
        rewards = np.array([[each.rewards for each in block] for block in self.blocks])
        lead = rewards[:, POLICY_TURN:].mean(1) - rewards[:, CONTROLLER_TURN]
        lead = lead[len(lead) // 2 :]
        fall = lead[:, 2] - lead[:, 3]
        is_clear = len(fall) >= 4 and mean_interval(fall, 0.999).low > 0
        return is_clear and fall.mean() > abs(lead[:, 3].mean()) / 10
