"""Finding the same place in an episode again, after a restart."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv
from gymnasium.vector.utils import iterate

from tfrl.envs.collector import Collector
from tfrl.packing import pack, unpack
from tfrl.types import Transition
from tfrl.wrappers.episodes import LONGEST_REPLAY

_MOST_CALLS = 100_000  # which every checkpoint holds
_CARRIED = "The environment's get_carried_state gave"


class ResumableCollector(Collector):
    """A collector whose state is what its environments were told since their last reset.

    Attributes:
        workers_failed: Whether a step has raised in one of the environments' own processes.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.workers_failed = False
        self._explained: set[str] = set()
        self._calls: list[dict[str, Any]] = []  # by the user, packed, each at its "clock"
        self._offers_state = not self._worlds and self.envs.get_attr("offers_state")[0]

    def transform_with(self, transform: Callable[[Transition], Transition]) -> None:
        """Has each step's rows pass through a function."""
        self._transform = transform

    def undo_open_step(self) -> bool:
        """If a step has raised, makes `state` that from before it. Tells whether one has."""
        if self._before_step is None:
            return False
        (self.steps, self.observation, self.starting), self._before_step = self._before_step, None
        self.workers_failed = isinstance(self.envs, AsyncVectorEnv)
        return True

    def drop_backlog(self) -> None:
        """Forgets the rows that wait for other worlds, as the policy that made them is no more."""
        if self._worlds:
            self._backlog.clear()

    def offers(self, name: str) -> bool | None:
        """True for a method of the environments, false for another attribute, or None."""
        return self.envs.call("offers", name)[0]

    def attribute(self, name: str) -> tuple[Any, ...]:
        """Its value in each environment."""
        return self.envs.call("own_attribute", name)

    def lend(self) -> dict[str, Any]:
        """What `restore` needs once others have played the environments."""
        return self.state()

    def make_call(self, call: dict[str, Any]) -> tuple[Any, ...]:
        """Calls the method "name" with "args" and "kwargs", or gives the attribute its "values"."""
        if "values" not in call:
            return self.envs.call("obey", call)
        self.envs.set_attr("order", [call | {"value": value} for value in call["values"]])
        return ()

    def note(self, call: dict[str, Any]) -> None:
        """Remembers such a call, once it is packed, for a resumed run to make again."""
        if len(self._calls) >= _MOST_CALLS and self._offers_state:
            self.state()
        if len(self._calls) >= _MOST_CALLS:
            self._warn_once(
                f"A resumed run repeats only the first {_MOST_CALLS:,} calls of trainer.envs. Give "
                "the environment the methods get_carried_state and set_carried_state."
            )
            return
        self._calls.append(call | {"clock": self.clock // self.num_envs})

    def state(self) -> dict[str, Any]:
        """What `restore` needs, as nests of JSON values and arrays."""
        clock, carried = self.steps // self.num_envs, None
        if self.workers_failed:
            recordings: Any = ["its record was lost with a failed process"] * self.num_envs
        else:
            recordings = self.envs.call("recording", clock)
            if self._offers_state:  # which covers all that came before the open episodes
                carried = self.envs.get_attr("carried_state")
                longest = max(len(each["actions"]) if each else 0 for each in recordings)
                self._calls = [call for call in self._calls if call["clock"] >= clock - longest]
        return {
            "steps": self.steps,
            "observation": self.observation,
            "starting": self.starting,
            "recordings": pack(list(recordings), _CARRIED),
            "carried": carried and pack(list(carried), _CARRIED),
            "calls": list(self._calls),
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        """Returns to a state by replaying the open episodes. Tells which began anew instead."""
        self.steps = self.clock = state["steps"]
        self.observation = state["observation"]
        self.starting, recordings = state["starting"], unpack(state["recordings"])
        # Without a state to go back to, environments that have had the calls must not again.
        calls = state.get("calls", []) if self._offers_state or not self._calls else []
        self._calls = list(state.get("calls", []))
        if not (self._offers_state or (replay and all(isinstance(r, dict) for r in recordings))):
            for call in calls:
                self.make_call(unpack(call))
            calls = []
        reasons = ["replay_open_episode is off"] * self.num_envs
        reasons = self._replay(recordings, calls) if replay else reasons
        for reason in filter(None, reasons):
            self._warn_of_new_episode(reason)
        lost = np.array([*map(bool, reasons)])
        if lost.any():
            if state.get("carried"):
                self.envs.set_attr("carried_state", unpack(state["carried"]))
            # New seeds, or each restart would repeat the run's first episodes.
            seeds = np.random.SeedSequence([self._seed, self.steps]).generate_state(self.num_envs)
            self.starting = self.starting | lost
            self._begin(lost, (seeds >> 1).tolist())
        self.envs.call("set_clock", self.steps // self.num_envs)
        return lost

    def _replay(self, recordings: Sequence[Any], calls: Sequence[dict[str, Any]]) -> list[str]:
        """Replays the open episodes. Gives for each the reason why that fails, or an empty text."""
        which = np.array([isinstance(each, dict) for each in recordings])
        reasons = [each or f"it is longer than {LONGEST_REPLAY:,} steps" for each in recordings]
        if not which.any():
            return reasons
        plans = [
            each | {"calls": self._calls_of(index, each, calls)} if which[index] else None
            for index, each in enumerate(recordings)
        ]
        self.envs.set_attr("planned_replay", plans)
        observation, info = self.envs.reset(options={"reset_mask": which, "replay": None})
        space = self.envs.observation_space
        now, then = (list(iterate(space, rows)) for rows in (observation, self.observation))
        for i in np.flatnonzero(which):
            same = info["replayed"][i] and data_equivalence(now[i], then[i], exact=True)
            reasons[i] = "" if same else "the environment did not replay it the same"
        return reasons

    def _calls_of(
        self, index: int, recording: dict[str, Any], calls: Sequence[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        began = self.steps // self.num_envs - len(recording["actions"])
        return [
            {key: value for key, value in call.items() if key != "values"}
            | {"after": call["clock"] - began}
            | ({"value": call["values"][index]} if "values" in call else {})
            for call in map(unpack, calls)
            if call["clock"] >= began or not self._offers_state
        ]

    def _warn_of_new_episode(self, reason: str) -> None:
        self._warn_once(
            f"Cannot go on inside the open episode, as {reason}. A new episode begins, so this run "
            "will differ from an unbroken one."
        )

    def _warn_once(self, text: str) -> None:
        if text not in self._explained:
            self._explained.add(text)
            logging.getLogger(__name__).warning(text)
