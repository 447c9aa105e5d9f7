"""When to act, store and update. A loop knows nothing of files or intervals."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from tfrl.envs.batch import Episode


class Loop(Protocol):
    """What the driver asks of the off-policy, the on-policy and the offline loop."""

    @property
    def step(self) -> int:
        """The progress toward `max_timesteps`."""

    @property
    def episodes(self) -> Sequence[Episode]:
        """The episodes that the last step ended."""

    def advance(self, until: int, by_episode: bool = False) -> None:
        """Does a short piece of work, after which the state can be saved.

        Something is due at step `until`, so the piece ends there if it can. With `by_episode`, it
        also ends with any episode.
        """

    def failed_in_envs(self) -> bool:
        """Tells whether it was an environment that raised, which leaves a state to save."""

    def recover(self) -> None:
        """Makes it possible to advance again after an exception."""

    def compile(self) -> None:
        """Traces its steps, as the learner's agent now is."""

    def drain_metrics(self) -> dict[str, float]:
        """Returns the mean of each training metric since the last call."""

    def state(self) -> Iterator[Any]:
        """Yields the whole state, in parts that are nests of JSON values and arrays."""

    def restore(self, parts: Iterator[Any]) -> None:
        """Takes up the parts that `state` has yielded."""
