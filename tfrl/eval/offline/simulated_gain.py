"""A policy's gain in a learned simulator, where that has passed its check."""

import dataclasses
import math

import numpy as np
from scipy import special

from tfrl.datasets.dataset import Dataset, episode_lengths, episode_starts, unit_numbers
from tfrl.datasets.inspection import observation_names
from tfrl.datasets.memory import history_for_log
from tfrl.datasets.streams import thinned
from tfrl.eval.offline.effects import effects, worth_of_shocks
from tfrl.eval.offline.logged_steps import Choose
from tfrl.eval.offline.simulator import GROUPS_HELD, MEMBERS, Replay, Simulator
from tfrl.eval.offline.simulator_check import check_simulator, missed_effect
from tfrl.eval.statistics import Interval
from tfrl.wrappers.pipeline import Pipeline

MAX_UNSUPPORTED = 0.05
_FITTED_ROWS, _REPLAYED_ROWS, _FEWEST_STRETCHES = 100_000, 12_000, 40
_HORIZONS_PLAYED, _LONGEST_HISTORY = 3, 64
_ONE_SIDED = 1.645  # standard errors, which are passed on one side 5% of the time
_MARGIN = 0.25  # standard deviations, by which a state may lie outside the logged ones
# The members' spread misses the errors that they share. These suffice in benchmarks/.
_SHARE_OF_GAIN, _SHARE_OF_STD = 0.1, 0.01


@dataclasses.dataclass(frozen=True)
class Simulated:
    """What the learned simulator says of a policy.

    Attributes:
        gain: The policy's discounted return less the log's.
        halves: Its mean gain in a step of the log's earlier half, and of its later half.
        unsupported: The share of simulated steps with an action or a state that the log lacks.
        fault: Completes "The simulator does not count, as", if it does not.
        error: The error of its forecasts of the reward, over that reward's standard deviation.
        given: The names of the observed numbers that it takes from the log.
        history: The number of earlier steps that it sees.
    """

    gain: Interval
    halves: tuple[float, float]
    unsupported: float
    fault: str | None
    error: float
    given: list[str]
    history: int


class SimulatedGains:
    """Fits and checks a simulator once, and replays the log in it under any number of policies."""

    def __init__(
        self, dataset: Dataset, pipeline: Pipeline, discount: float, is_stream: bool, seed: int
    ) -> None:
        self._pipeline, self._discount = pipeline, discount
        dataset = thinned(dataset, _FITTED_ROWS)
        plain = Pipeline(pipeline.observation_space, pipeline.action_space)
        self._history = history_for_log(dataset, plain, _LONGEST_HISTORY)
        if pipeline.history:  # as training may have had more rows to find it in
            self._history = max(
                self._history, min(pipeline.config.history_length, _LONGEST_HISTORY)
            )
        self.simulator = simulator = Simulator(dataset, pipeline, self._history, seed)
        self._check = check_simulator(simulator)
        self._luck = worth_of_shocks(simulator.log, simulator.shocks, discount)

        firsts, lengths = episode_starts(dataset.ends), episode_lengths(dataset.ends)
        longest = math.ceil(_HORIZONS_PLAYED / (1 - discount)) if discount < 1 else lengths.max()
        units = unit_numbers(dataset)[firsts]
        if is_stream and dataset.terminals.sum() <= 1:
            firsts, lengths = simulator.stretches(longest)
            whole = 2 * lengths > lengths.max()
            firsts, lengths, units = firsts[whole], lengths[whole], np.arange(whole.sum())
        lengths = np.minimum(lengths, min(longest, simulator.longest))
        count = min(max(int(_REPLAYED_ROWS / lengths.mean()), _FEWEST_STRETCHES), len(firsts))
        kept = np.arange(count) * len(firsts) // count
        self._firsts, self._lengths = firsts[kept], lengths[kept]
        self._units = np.unique(
            np.arange(count) if is_stream else units[kept], return_inverse=True
        )[1]

    def __call__(self, choose: Choose) -> Simulated:
        """Estimates a policy that takes the observations of the pipeline."""
        simulator, check = self.simulator, self._check
        played = simulator.replay(
            self._firsts, self._lengths, lambda seen, _: choose(seen), self._pipeline
        )
        gains = played.reward - simulator.log.reward[played.rows]
        weights = self._weights(played.rows)
        returns = np.add.reduceat(gains * weights, np.cumsum(self._lengths) - self._lengths, 1)
        gain, horizon = float(returns.mean()), weights.sum() / len(self._lengths)

        # A jackknife over the members' groups of rows, and the spread between the stretches.
        variance = (MEMBERS / GROUPS_HELD - 1) * returns.mean(1).var()
        by_unit = np.bincount(self._units, returns.mean(0) - gain) / len(self._units)
        variance += np.square(by_unit).sum() * len(by_unit) / max(len(by_unit) - 1, 1e-9)
        reach = special.stdtrit(MEMBERS - 1, 0.975) * math.sqrt(variance)
        reach += _SHARE_OF_GAIN * abs(gain) + _SHARE_OF_STD * horizon * simulator.log.reward.std()
        signal, ended = self._toward(played), simulator.log.ended
        reach += horizon * missed_effect(signal, check.errors, ended)
        # Actions may yet move a number that is taken from the log, by too little to be found.
        [hidden], [error] = horizon * np.array(effects(signal, self._luck, ended, 1))
        low, high = (
            min(hidden - _ONE_SIDED * error, -reach),
            max(hidden + _ONE_SIDED * error, reach),
        )

        unsupported = float(np.average(self._is_unsupported(played).mean(0), weights=weights))
        fault = check.fault
        if not fault and unsupported > MAX_UNSUPPORTED:
            fault = (
                f"in {unsupported:.0%} of its steps the policy leaves the log's actions or states"
            )
        dataset = simulator.dataset
        clock = (np.arange(len(dataset)) if dataset.times is None else dataset.times)[played.rows]
        is_later = clock.argsort(kind="stable").argsort() >= len(clock) / 2
        return Simulated(
            gain=Interval(gain, gain + float(low), gain + float(high)),
            halves=(float(gains[:, ~is_later].mean()), float(gains[:, is_later].mean())),
            unsupported=unsupported,
            fault=fault,
            error=check.error,
            given=np.array(observation_names(dataset))[~simulator.moved].tolist(),
            history=self._history,
        )

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        """Discounts each step. A cut stretch's second half also stands for all that follows."""
        lengths, discount = self._lengths, self._discount
        times = rows - self._firsts.repeat(lengths)
        is_cut = ~self.simulator.log.terminated[self._firsts + lengths - 1]
        rest = is_cut * discount**lengths / (1 - discount) if discount < 1 else 0 * lengths
        is_late = times >= (lengths // 2).repeat(lengths)
        return discount**times + is_late * (rest / (lengths - lengths // 2)).repeat(lengths)

    def _toward(self, played: Replay) -> np.ndarray:
        """Returns a signal [rows, 1] whose `effects` are, to first order, those of the policy."""
        practice = self.simulator.practice
        toward = practice.departures(played.observation[0], played.action[0]).mean(0)
        surprises = practice.surprises.clip(-5, 5)
        # A branch's codes add up to 1, so their covariance has no inverse.
        covariance = surprises.T @ surprises / len(surprises) + 1e-3 * np.eye(len(toward))
        return surprises @ np.linalg.solve(covariance, toward)[:, None]

    def _is_unsupported(self, played: Replay) -> np.ndarray:
        simulator = self.simulator
        logged = simulator.dataset.observations[:, simulator.moved]
        reached, margin = played.next_frame[..., simulator.moved], _MARGIN * logged.std(0)
        outside = (reached < logged.min(0) - margin) | (reached > logged.max(0) + margin)
        unusual = np.array([*map(simulator.practice.is_unusual, played.observation, played.action)])
        return unusual | (outside.any(-1) & ~simulator.log.terminated[played.rows])
