"""Fitting `brisk` to its task from the first experience: its history, horizon and noise.

A run is reviewed at a few fixed steps. Where that revises a setting, the agent starts afresh and
learns from all the experience again, as if it had had the setting from the start.
"""

from typing import Any

import numpy as np

from tfrl.agents.brisk import Brisk
from tfrl.config.settings import Settings
from tfrl.datasets.memory import history_for_experience, history_lengths
from tfrl.normalization.outliers import is_wild
from tfrl.training import survey
from tfrl.training.assembly import Assembly
from tfrl.training.loops.off_policy import OffPolicyLoop
from tfrl.training.plants import is_real
from tfrl.training.resolution import ONLINE
from tfrl.training.task_defaults import Fit
from tfrl.types import Transition
from tfrl.wrappers.history import History, without_history

_FIRST_STEP, _LAST_STEP, _LAST_STEP_EACH = 250, 16_000, 2_000
_FEWEST_STEPS_EACH = 32
_LAST_HISTORY_STEP = 8_000  # for each eight environments
_LONG_EPISODE, _SLOW_QUARTER, _SLOW_ONE = 300, 40, 200  # steps
_CAREFUL_HORIZON, _LONGEST_HORIZON = 200, 1_000
_LONGEST_HOLD = 10


def review_steps(settings: Settings, parts: Assembly) -> list[int]:
    """Lists the steps of a run's reviews: that of its first update, times 4, 16 and so on."""
    values, spec = settings.values, parts.learner.spec
    if not isinstance(parts.learner.agent, Brisk) or values["init_from"] or spec.images:
        return []
    if settings.mode != ONLINE or is_real(settings):  # A plant cannot wait for a compiler.
        return []
    first = max(values["start_training_timesteps"], _FIRST_STEP)
    last = max(first, _LAST_STEP, _LAST_STEP_EACH * spec.num_envs)
    return [first * 4**k for k in range(10) if first * 4**k <= last]


class Review:
    """One look at the experience, unless replay has lost some of it.

    Attributes:
        revision: Better values than those in force for the settings that the run began without.
    """

    def __init__(self, parts: Assembly, began: Settings, now: Settings) -> None:
        assert isinstance(parts.loop, OffPolicyLoop)
        self._parts, self._loop, self._given = parts, parts.loop, began.values
        self._rows = parts.loop.experience_so_far()
        self.revision = self._revise(self._rows, now) if self._rows and self._can_revise() else None

    def carry_out(self, settings: Settings) -> None:
        """Restarts the agent with any revised settings, and cleans its statistics."""
        parts, rows = self._parts, self._rows
        if self.revision:
            parts.restart(settings, self._loop.step, rows)
            rows = self._loop.experience_so_far()
        # A wild number that came too early for the agent's gate to tell is taken out now.
        if rows and settings.values["ignore_outliers"] and parts.pipeline.spec.numbers.stop:
            reach = settings.values["history_length"] if parts.pipeline.history else 0
            clean = _clean(without_history(rows, parts.pipeline.spec, numbers_only=True), reach)
            if clean.any() and not clean.all():
                agent: Any = parts.learner.agent
                seen = parts.learner.observation_normalizer(rows.observation[clean])
                agent.observations.begin_again(seen)
        if self.revision:
            self._loop.catch_up()

    def _can_revise(self) -> bool:
        given, spec = self._given, self._parts.learner.spec
        is_open = given["history"] == "auto" or None in (given["discount"], given["hold_steps"])
        # Relabelled goals and a log's rows could not be stored again.
        is_plain = not (given["hindsight_goals"] or self._parts.dataset)
        is_ready = self._loop.step >= _FEWEST_STEPS_EACH * spec.num_envs
        return is_open and is_plain and is_ready and spec.numbers.stop > 0

    def _revise(self, rows: Transition, now: Settings) -> Fit | None:
        given, values = self._given, now.values
        rows = without_history(rows, self._parts.pipeline.spec, numbers_only=True)
        usable = _clean(rows, min(given["history_length"], len(rows) // 4))
        if usable.sum() < _FIRST_STEP / 2:
            return None
        length = self._needed_history(rows, usable)
        state = slice(-1 if given["time_feature"] else None)  # that feature is slow by design
        times = survey.crossing_times(rows.map_observations(lambda x: x[..., state]), usable)
        pace = float(np.quantile(times, 0.75)) if len(times) else 0.0

        found: dict[str, Any] = {}
        causes = []
        had = values["history_length"] if values["history"] == "on" else 0
        if given["history"] == "auto" and length > had:
            found |= {"history": "on", "history_length": length}
            causes.append("earlier steps or the clock predict what the observation does not")
        horizon = 1 / max(1 - now.section(now.agent_class.Config).discount, 1 / _LONGEST_HORIZON)
        if given["discount"] is None and (needed := _horizon(rows, times, pace)) > 1.5 * horizon:
            found["discount"], horizon = round(1 - 1 / needed, 4), needed
            causes.append("episodes are long and their state changes slowly")
        if careful := self._for_early_ends(rows, values, horizon):
            found |= careful
            horizon *= careful.get("horizon_growth", 1)
            causes.append("episodes can end early")
        hold = int(min(max(round(horizon / 100), length / 8), pace / 5, _LONGEST_HOLD))
        if given["hold_steps"] is None and hold >= 2 * (values["hold_steps"] or 1):
            found["hold_steps"] = hold
            if given["n_step"] is None and hold > ((values | found)["n_step"] or hold):
                found["n_step"] = hold
        cause = ", and ".join(causes) or "one step's action barely shows"
        return Fit(found, f"By step {self._loop.step:,}, {cause}") if found else None

    def _for_early_ends(self, rows: Transition, now: Any, horizon: float) -> dict[str, Any]:
        """Where one fall forfeits a long episode, the policy must keep a margin.

        So it comes to look further ahead, and hears of a fall sooner.
        """
        spec, limit = self._parts.pipeline.spec, self._parts.pipeline.time_limit or 0
        can_fall = rows.terminated.any() and limit >= _LONG_EPISODE and not spec.action_choices
        if not can_fall or now["controller"]:
            return {}
        found: dict[str, Any] = {} if now["n_step"] else {"n_step": max(3, now["hold_steps"] or 1)}
        growth = round(max(_CAREFUL_HORIZON / horizon, 1.0), 1)
        is_open = self._given["discount"] is None and self._given["horizon_growth"] is None
        if is_open and growth != (now["horizon_growth"] or 1):
            found["horizon_growth"] = growth
        return found

    def _needed_history(self, rows: Transition, usable: np.ndarray) -> int:
        spec = self._parts.pipeline.spec
        wish, longest = self._given["history"], self._given["history_length"]
        # A custom network may rest on the observation's layout, and a player sees only its part.
        if wish == "off" or (wish == "auto" and (self._parts.request.networks or spec.players)):
            return 0
        # Later, a policy's habits make the clock and the past predict what the task does not.
        if self._loop.step > _LAST_HISTORY_STEP * max(rows.ended.shape[1] / 8, 1):
            return 0
        size = rows.observation.shape[-1]
        if not (lengths := history_lengths(size, spec.actions, longest)):
            return 0
        history = History(size, spec.actions, lengths[-1])
        return history_for_experience(rows, usable, history, lengths)


def _horizon(rows: Transition, times: np.ndarray, pace: float) -> float:
    """Twice an episode or twenty crossings of the state's range, where both are long, else 0."""
    slowest, length = times.max(initial=0), survey.episode_length(rows)
    if length < _LONG_EPISODE or (pace < _SLOW_QUARTER and slowest < _SLOW_ONE):
        return 0
    return min(2 * length, 20 * (pace if pace >= _SLOW_QUARTER else slowest), _LONGEST_HORIZON)


def _clean(rows: Transition, reach: int) -> np.ndarray:
    """Marks the steps that have no wild number, nor had one within `reach` steps before."""
    wild = is_wild(np.concatenate([rows.observation, rows.next_observation], -1))
    counts = np.cumsum(np.pad(wild, [(reach + 1, 0), (0, 0)]), 0)
    return counts[reach + 1 :] == counts[: -reach - 1]
