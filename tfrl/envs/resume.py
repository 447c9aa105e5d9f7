"""Finding the same place in the open episodes again, after a restart.

A simulator cannot be saved, but most give the same episode again from the same seed and actions.
So a checkpoint holds those, and a resume replays them. There are two strategies: one for
independent sub-environments, and one for a vector environment.
"""

import abc
import collections
import contextlib
import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.envs.batch import EnvBatch, EnvStep
from tfrl.envs.runner import Runner
from tfrl.envs.separate import SeparateEnvs
from tfrl.envs.subprocesses import ProcessDiedError
from tfrl.envs.vector import VectorBatch
from tfrl.errors import UsageError
from tfrl.packing import pack, unpack
from tfrl.types import Transition
from tfrl.wrappers.pipeline import Pipeline

# Limits on what every checkpoint holds, so that an endless episode does not fill the memory.
LONGEST_REPLAY = 100_000  # steps
_MOST_NUMBERS = 4_000_000  # in the actions of a vector environment
_MOST_CALLS = 100_000

_CARRIED = "The environment's get_carried_state gave"
_IS_OFF, _DIFFERS = "replay_open_episode is off", "the environment did not replay it the same"


def resumable_runner(envs: EnvBatch, pipeline: Pipeline, seed: int) -> "ResumableRunner":
    """Starts the environments, with the strategy that fits them."""
    return (EpisodeReplay if envs.independent else HistoryReplay)(envs, pipeline, seed)


class ResumableRunner(Runner, abc.ABC):
    """A runner whose state is what its environments were told, the user's calls included."""

    def __init__(self, envs: EnvBatch, pipeline: Pipeline, seed: int) -> None:
        self._warned: set[str] = set()
        self._calls: list[dict[str, Any]] = []  # packed, each with its "clock"
        super().__init__(envs, pipeline, seed)

    @abc.abstractmethod
    def state(self) -> dict[str, Any]:
        """Returns what `restore` needs, as nests of JSON values and arrays."""

    @abc.abstractmethod
    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        """Returns to a state by a replay, and marks the episodes that had to begin anew instead."""

    def lend(self) -> dict[str, Any]:
        """Returns what `restore` needs once others have played the environments."""
        return self.state()

    def note_call(self, call: dict[str, Any]) -> None:
        """Remembers a packed call of `EnvBatch.apply_call`, for a resumed run to make again."""
        if len(self._calls) >= _MOST_CALLS:
            self._forget_calls()
        if len(self._calls) < _MOST_CALLS:
            self._calls.append(call | {"clock": self.clock // self.num_envs})
        else:
            self._warn_once(
                f"A resumed run repeats only the first {_MOST_CALLS:,} calls of trainer.envs. Give "
                "the environment the methods get_carried_state and set_carried_state."
            )

    def _forget_calls(self) -> None:
        """Drops the calls that a resume can do without."""

    def _warn_of_new_episode(self, reason: str) -> None:
        self._warn_once(
            f"Cannot go on inside the open episode, as {reason}. A new episode begins, so this run "
            "will differ from an unbroken one."
        )

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logging.getLogger(__name__).warning(text)


class EpisodeReplay(ResumableRunner):
    """Replays only the open episodes, each from its own generator's state at its reset."""

    envs: SeparateEnvs

    def __init__(self, envs: EnvBatch, pipeline: Pipeline, seed: int) -> None:
        self._starts: list[dict[str, Any]] = [{}] * envs.num_envs
        self._actions: list[list[np.ndarray]] = [[]] * envs.num_envs
        self._action = pipeline.spec.actions
        super().__init__(envs, pipeline, seed)

    def reset(self, seeds: Sequence[int | None], which: np.ndarray | None = None) -> None:
        super().reset(seeds, which)
        for index in range(self.num_envs) if which is None else np.flatnonzero(which):
            self._starts[index], self._actions[index] = self.envs.starts[index], []

    def receive(self, step: EnvStep) -> Transition:
        rows = super().receive(step)
        for index, actions in enumerate(self._actions):
            if len(actions) < LONGEST_REPLAY and (step.idle is None or not step.idle[index]):
                actions.append(rows.action[index])
        for index in self.finished:
            self._starts[index], self._actions[index] = self.envs.starts[index], []
        return rows

    def state(self) -> dict[str, Any]:
        self._forget_calls()
        carried = None
        with contextlib.suppress(ProcessDiedError):  # the run is saved all the same
            carried = self.envs.carried_states()
        recordings = [
            start | {"actions": np.array(actions), "total_reward": total}
            if length <= LONGEST_REPLAY
            else None
            for start, actions, total, length in zip(
                self._starts, self._actions, self.returns.tolist(), self.lengths, strict=True
            )
        ]
        return {
            "steps": self.steps,
            "observation": self.observation,
            "recordings": pack(recordings, _CARRIED),
            "carried": carried and pack(carried, _CARRIED),
            "calls": list(self._calls),
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        self.steps = self.clock = state["steps"]
        recordings, offers_state = unpack(state["recordings"]), self.envs.offers_state
        # Without a state to go back to, environments that have had the calls must not again.
        calls = unpack(state["calls"]) if offers_state or not self._calls else []
        self._calls = list(state["calls"])
        usable = {i: x for i, x in enumerate(recordings) if replay and isinstance(x, dict)}
        if not offers_state and len(usable) < self.num_envs:
            for call in calls:
                self.envs.apply_call(call)
            calls = []
        # New seeds for new episodes, or each restart would repeat the run's first ones.
        seeds = np.random.SeedSequence([self.seed, self.steps]).generate_state(self.num_envs) >> 1
        carried = unpack(state["carried"]) or [None] * self.num_envs
        anew = [
            {"seed": seed, "generator_state": None, "carried": each}
            for seed, each in zip(seeds.tolist(), carried, strict=True)
        ]
        self._begin(dict(enumerate(anew)) | usable, [] if offers_state else calls)
        same = self._replay(usable, calls) & (self.observation == state["observation"]).all(axis=1)
        if differing := {index: anew[index] for index in usable if not same[index]}:
            self._begin(differing, [])
            self._warn_of_new_episode(_DIFFERS)
        for index in set(range(self.num_envs)) - usable.keys():
            too_long = f"it is longer than {LONGEST_REPLAY:,} steps"
            self._warn_of_new_episode((recordings[index] or too_long) if replay else _IS_OFF)
        return ~same

    def _begin(self, starts: Mapping[int, Any], calls: Sequence[dict[str, Any]]) -> None:
        """Resets sub-environments as their `starts` say, after the calls that came before those."""
        envs, now = self.envs, self.steps // self.num_envs
        envs.call_each("set_carried_state", {i: (x.get("carried"),) for i, x in starts.items()})
        for call in calls:
            later = [i for i, x in starts.items() if call["clock"] < now - len(x["actions"])]
            envs.apply_call(call, later)
        generators = {i: (x["generator_state"],) for i, x in starts.items() if x["generator_state"]}
        envs.call_each("set_generator_state", generators)
        seeds = [starts[i]["seed"] if i in starts else None for i in range(self.num_envs)]
        self.reset(seeds, np.isin(range(self.num_envs), list(starts)))

    def _replay(self, recordings: Mapping[int, Any], calls: Sequence[dict[str, Any]]) -> np.ndarray:
        """Plays the recordings so that all end now, and marks those that earn what they had."""
        now, actions = self.steps // self.num_envs, [x["actions"] for x in recordings.values()]
        began = np.full(self.num_envs, now + 1)
        began[list(recordings)] = [now - len(each) for each in actions]
        is_open, waiting = began <= now, collections.deque(calls)
        for time in range(began.min(), now + 1):
            while waiting and waiting[0]["clock"] <= time:
                call = waiting.popleft()
                self.envs.apply_call(call, np.flatnonzero(began <= call["clock"]).tolist())
            if time < now:
                action = np.zeros((self.num_envs, *self._action.shape), self._action.dtype)
                playing = is_open & (began <= time)
                for index in np.flatnonzero(playing).tolist():
                    action[index] = recordings[index]["actions"][time - began[index]]
                is_open &= ~self.carry_out(action, {}, playing).ended
        for index, recording in recordings.items():
            is_open[index] &= self.returns[index] == recording["total_reward"]
        return is_open

    def _forget_calls(self) -> None:
        if self.envs.offers_state:  # which covers all that came before the open episodes
            longest = self.lengths[self.lengths <= LONGEST_REPLAY].max(initial=0)
            oldest = self.steps // self.num_envs - longest
            self._calls = [call for call in self._calls if call["clock"] >= oldest]


class HistoryReplay(ResumableRunner):
    """Replays all since a vector environment's last seed, as its parts may share a generator."""

    envs: VectorBatch

    def reset(self, seeds: Sequence[int | None], which: np.ndarray | None = None) -> None:
        super().reset(seeds, which)
        self._reset_seed, self._reward_checksum, self._is_unplayed = seeds[0], 0, True
        self._actions: list[np.ndarray] | None = []

    def send(self, action: Any, extras: Mapping[str, Any]) -> Any:
        self._is_unplayed = False
        return super().send(action, extras)

    def receive(self, step: EnvStep) -> Transition:
        rows = super().receive(step)
        self._reward_checksum = zlib.crc32(rows.reward, self._reward_checksum)
        if self._actions is not None:
            self._actions.append(rows.action.copy())
            if len(self._actions) > min(LONGEST_REPLAY, _MOST_NUMBERS // rows.action.size):
                self._actions = None
        return rows

    def lend(self) -> dict[str, Any]:
        self._is_unplayed = False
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
            "backlog": self.backlog.state(),
            "seed": self._reset_seed,
            "actions": None if self._actions is None else np.array(self._actions),
            "checksum": self._reward_checksum,
            "calls": list(self._calls),
            "resets_at_once": self.envs.resets_at_once,
            "lent": False,
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> np.ndarray:
        self.steps, self.clock = state["steps"], state["clock"]
        self.envs.resets_at_once &= state["resets_at_once"]
        # A simulator that has had the calls must not have them again.
        calls = [] if self._calls else unpack(state["calls"])
        self._calls = list(state["calls"])
        if not replay:
            reason = _IS_OFF
        elif state["actions"] is None:
            reason = "its vector environment has made more steps than a checkpoint records"
        else:
            reason = "" if self._replay(state, calls) else _DIFFERS
        for call in calls:
            self.envs.apply_call(call)
        if reason and not state["lent"]:
            self._warn_of_new_episode(reason)
        self.backlog.restore(None if reason else state["backlog"])
        if reason:  # A new seed, or each restart would repeat the run's first episodes.
            self.reset(np.random.SeedSequence([self.seed, self.clock]).generate_state(1).tolist())
        return np.full(self.num_envs, bool(reason))

    def _replay(self, state: dict[str, Any], calls: list[dict[str, Any]]) -> bool:
        """Makes and removes the calls as they fall due, and tells whether all came out the same."""
        began = self.clock // self.num_envs - len(state["actions"])

        def make_calls(before: int) -> None:
            while calls and calls[0]["clock"] < before:
                self.envs.apply_call(calls.pop(0))

        make_calls(before=began)
        # A simulator that takes its seed when it is made, as envpool does, repeats only one reset.
        if not (self._is_unplayed and state["seed"] == self._reset_seed):
            self.reset([state["seed"]])
        for time, action in enumerate(state["actions"], began):
            make_calls(before=time + 1)
            self.carry_out(np.array(action), {})
        same = np.array_equal(self.observation, state["observation"])
        return same and self._reward_checksum == state["checksum"]


class TrainingEnvs:
    """The methods of Gymnasium's vector environment that reach each environment that trains.

    What is done through `call` and `set_attr` is done again when the run resumes.
    """

    num_envs: int

    def __init__(
        self, runner: ResumableRunner, prepare: Callable[[bool], None], saves: bool
    ) -> None:
        """`prepare` comes before each use, and is told whether that may change anything."""
        self._runner, self._envs, self._prepare, self._saves = runner, runner.envs, prepare, saves
        self.num_envs = runner.num_envs

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of each environment, and returns the results."""
        if name in ("reset", "step", "close"):
            raise UsageError(f"Only training may call {name}, or its episodes would be mixed up.")
        if not self._is_method(name):
            return self.get_attr(name)
        call = {"name": name, "args": list(args), "kwargs": kwargs}
        return self._envs.apply_call(call) if name == "render" else self._apply_and_note(call)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Returns an attribute of each environment."""
        self._is_method(name)
        return self._envs.attribute(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Sets an attribute to one value in all, or from a list with one for each environment."""
        self._is_method(name)
        values = list(values) if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise UsageError(f"Give one value, or a list of {self.num_envs}, not of {len(values)}.")
        self._apply_and_note({"name": name, "values": values})

    def _apply_and_note(self, call: dict[str, Any]) -> tuple[Any, ...]:
        try:  # first, as the environment may change what it is given
            packed = pack(call, f"{call['name']} was given")
        except UsageError:
            if self._saves:
                raise
            packed = None
        self._prepare(True)
        results = self._envs.apply_call(call)
        if packed:
            self._runner.note_call(packed)
        return results

    def _is_method(self, name: str) -> bool:
        self._prepare(False)
        if (found := self._envs.is_method(name)) is None:
            raise UsageError(f"The environment has no method or attribute {name}.")
        return found
