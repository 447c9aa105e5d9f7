"""Finding the same place in a vector environment again, after a restart."""

import zlib
from typing import Any

import numpy as np

from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.packing import unpack
from tfrl.types import Array, Transition
from tfrl.wrappers.episodes import LONGEST_REPLAY

_MOST_NUMBERS = 4_000_000  # of recorded actions, which every checkpoint holds


class ResumableWorlds(ResumableCollector):
    """Its worlds may share a generator, so all that they did since their last seed is replayed."""

    _checksum: int  # of the rewards
    _actions: list[np.ndarray] | None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._start_record(self._seed)
        self._unplayed = True

    def offers(self, name: str) -> bool | None:
        try:
            return callable(self.attribute(name)[0])
        except AttributeError:
            return None

    def attribute(self, name: str) -> tuple[Any, ...]:
        if singles := self._singles():
            return tuple(env.get_wrapper_attr(name) for env in singles)
        return (getattr(self._holder(name), name),)

    def make_call(self, call: dict[str, Any]) -> tuple[Any, ...]:
        name, singles = call["name"], self._singles()
        if "values" not in call:
            return tuple(each(*call["args"], **call["kwargs"]) for each in self.attribute(name))
        for env, value in zip(singles, call["values"], strict=False):
            env.set_wrapper_attr(name, value)
        if not singles:
            holder, values = self._holder(name), call["values"]
            for_each = np.shape(getattr(holder, name))[:1] == (self.num_envs,)
            setattr(holder, name, np.array(values) if for_each else values[0])
        return ()

    def lend(self) -> dict[str, Any]:
        self._unplayed = False
        self._warn_once(
            "Evaluation borrows the vector environment that trains, and so cuts its open episodes. "
            "To avoid that, give tfrl a function that makes one, without eval_in_training_env."
        )
        return self.state() | {"actions": None, "lent": True}

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "clock": self.clock,
            "observation": self.observation,
            "starting": self.starting,
            "backlog": self._backlog.state(),
            "seed": self._record_seed,
            "actions": None if self._actions is None else np.array(self._actions),
            "checksum": self._checksum,
            "calls": list(self._calls),
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        self.steps, self.clock = state["steps"], state["clock"]
        # A simulator that has had the calls must not have them again.
        calls, self._calls = [] if self._calls else unpack(state["calls"]), list(state["calls"])
        if not replay:
            reason = "replay_open_episode is off"
        elif state["actions"] is None:
            reason = "its vector environment has made more steps than a checkpoint records"
        else:
            reason = self._replay_all(state, calls)
        for call in calls:
            self.make_call(call)
        if not reason:
            self._backlog.restore(state["backlog"])
            return np.zeros(self.num_envs, bool)
        if not state.get("lent"):
            self._warn_of_new_episode(reason)
        # A new seed, or each restart would repeat the run's first episodes.
        self._start_record(
            int(np.random.SeedSequence([self._seed, self.clock]).generate_state(1)[0])
        )
        self._reset_worlds(self._record_seed)
        return np.ones(self.num_envs, bool)

    def _step_worlds(self, action: Array) -> Transition:
        self._unplayed = False
        rows = super()._step_worlds(action)
        self._checksum = zlib.crc32(rows.reward, self._checksum)
        if self._actions is not None:
            self._actions.append(action.copy())
            if len(self._actions) > min(LONGEST_REPLAY, _MOST_NUMBERS // action.size):
                self._actions = None
        return rows

    def _start_record(self, seed: int) -> None:
        self._record_seed, self._checksum, self._actions = seed, 0, []

    def _replay_all(self, state: dict[str, Any], calls: list[dict[str, Any]]) -> str:
        """Makes and removes the calls as they fall due. Gives the reason if it fails."""
        began = self.clock // self.num_envs - len(state["actions"])

        def make_calls(before: int) -> None:
            while calls and calls[0]["clock"] < before:
                self.make_call(calls.pop(0))

        make_calls(before=began)
        # A simulator that takes its seed when it is made, as envpool does, repeats only one reset.
        if not (self._unplayed and state["seed"] == self._record_seed):
            self._start_record(state["seed"])
            self._reset_worlds(state["seed"])
        for time, action in enumerate(state["actions"], began):
            make_calls(before=time + 1)
            self._step_worlds(np.array(action))
        self.episodes = []
        same = np.array_equal(self.observation, state["observation"])
        same = same and self._checksum == state["checksum"]
        return "" if same else "the environment did not replay it the same"

    def _singles(self) -> list[Any]:
        return getattr(self.envs.unwrapped, "envs", [])

    def _holder(self, name: str) -> Any:
        """The outermost of the vector environment and its wrappers that has an attribute."""
        holder: Any = self.envs
        while not hasattr(holder, name):
            holder = holder.env
        return holder
