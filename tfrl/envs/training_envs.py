"""A user's handle on the environments of a live run."""

from collections.abc import Callable
from typing import Any

from tfrl.envs.resumable_collector import ResumableCollector
from tfrl.errors import UsageError
from tfrl.packing import pack


class TrainingEnvs:
    """The methods of Gymnasium's vector environment that reach each of those that train.

    What is done through `call` and `set_attr` is done again when the run resumes.
    """

    num_envs: int

    def __init__(
        self, collector: ResumableCollector, prepare: Callable[[bool], None], saves: bool
    ) -> None:
        """`prepare` comes before each use, and is told whether that may change anything."""
        self._collector, self._prepare, self._saves = collector, prepare, saves
        self.num_envs = collector.num_envs

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of each environment, and gives the results."""
        if name in ("reset", "step", "close"):
            raise UsageError(f"Only training may call {name}, or its episodes would be mixed up.")
        if not self._is_method(name):
            return self.get_attr(name)
        call = {"name": name, "args": list(args), "kwargs": kwargs}
        return self._collector.make_call(call) if name == "render" else self._make_and_note(call)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of each environment."""
        self._is_method(name)
        return self._collector.attribute(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Sets an attribute to one value in all, or from a list with one for each environment."""
        self._is_method(name)
        values = list(values) if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise UsageError(f"Give one value, or a list of {self.num_envs}, not of {len(values)}.")
        self._make_and_note({"name": name, "values": values})

    def _make_and_note(self, call: dict[str, Any]) -> tuple[Any, ...]:
        try:  # first, as the environment may change what it is given
            packed = pack(call, f"{call['name']} was given")
        except UsageError:
            if self._saves:
                raise
            packed = None
        self._prepare(True)
        results = self._collector.make_call(call)
        if packed:
            self._collector.note(packed)
        return results

    def _is_method(self, name: str) -> bool:
        """Refuses an unknown name here, as an error in an environment's own process ends it."""
        self._prepare(False)
        if (found := self._collector.offers(name)) is None:
            raise UsageError(f"The environment has no method or attribute {name}.")
        return found
