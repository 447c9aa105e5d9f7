"""The buffers behind an agent's batches."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import tensorflow as tf

from tfrl.config import option
from tfrl.errors import UsageError
from tfrl.replay import TFUniformReplayBuffer
from tfrl.replay.ring import check_fits_in_memory
from tfrl.replay.tf_agents import TFAgentsBuffer
from tfrl.runs.variables import assign_all, named_variables, read_all
from tfrl.training.learner import Stream, stream_key
from tfrl.types import Transition

_INITIAL = "initial_observation"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """Replay"""

    replay: Literal["tfrl", "tf_agents"] = option("tfrl", "Whose TFUniformReplayBuffer to use.")
    replay_capacity: int = option(1_000_000, "Transitions kept.", at_least=1)
    sample_batch_size: int = option(256, "Transitions in an update.", at_least=1, at_most=2**20)


class Experience:
    """A buffer of transitions and, for an agent that needs them, one of first observations."""

    def __init__(
        self,
        row_spec: Transition,
        width: int,
        config: ReplayConfig,
        seed: int,
        needs: Sequence[str],
    ) -> None:
        if unknown := set(needs) - {_INITIAL}:
            raise UsageError(f"The agent needs {', '.join(unknown)}; the loop offers {_INITIAL}.")
        if config.replay_capacity < width:
            raise UsageError(f"replay_capacity must be at least num_envs, which is {width}.")
        layouts: dict[str, Any] = {"transitions": (row_spec, width, Stream.REPLAY)}
        if needs:
            layouts[_INITIAL] = (row_spec.observation, 1, Stream.INITIAL_OBSERVATIONS)
        check_fits_in_memory([spec for spec, _, _ in layouts.values()], config.replay_capacity)

        self._exact = config.replay == "tfrl"
        self._buffers: dict[str, TFUniformReplayBuffer | TFAgentsBuffer] = {}
        for name, (spec, streams, stream) in layouts.items():
            length = config.replay_capacity // streams
            self._buffers[name] = (
                TFUniformReplayBuffer(spec, streams, length, seed=stream_key(seed, stream))
                if self._exact
                else TFAgentsBuffer(spec, streams, length)
            )
        self._iterators = {
            name: iter(buffer.as_dataset(sample_batch_size=config.sample_batch_size))
            for name, buffer in self._buffers.items()
        }
        self.variables = list(named_variables(self._buffers).values())
        self._draws = {
            name: buffer.draws
            for name, buffer in self._buffers.items()
            if isinstance(buffer, TFUniformReplayBuffer)
        }

    def add(self, rows: Transition, observation: tf.Tensor, starting: tf.Tensor) -> list[tf.Tensor]:
        """Stores rows [T, width, ...], and those of `observation` that are `starting` an episode.

        Returns:
            What `draw` must wait for.
        """
        stored = [self._buffers["transitions"].add_block(rows)]
        if _INITIAL in self._buffers:
            first = tf.gather(observation, tf.where(starting))
            stored.append(self._buffers[_INITIAL].add_block(first))
        return stored

    def draw(self, after: Sequence[tf.Tensor] = ()) -> Transition:
        """A batch, with the fields that the agent needs among its extras."""
        # TensorFlow does not see that a dataset reads the buffer, and would let it race the write.
        with tf.control_dependencies(after):
            drawn = {name: next(iterator)[0] for name, iterator in self._iterators.items()}
        batch = drawn.pop("transitions")
        return batch._replace(extras={**batch.extras, **drawn})

    def documents(self) -> Iterator[Any]:
        """The state, in pieces small enough that saving it takes little memory."""
        yield {"draws": read_all(self._draws)}
        for name, buffer in self._buffers.items():
            for block in buffer.blocks():
                yield {"buffer": name, "fields": tf.nest.flatten(block)}

    def restore(self, documents: Iterator[Any]) -> None:
        """The inverse of `documents`, on empty buffers."""
        assign_all(self._draws, next(documents)["draws"])
        for document in documents:
            buffer = self._buffers[document["buffer"]]
            buffer.add_block(tf.nest.pack_sequence_as(buffer.data_spec, document["fields"]))
        if not self._exact:
            logging.getLogger(__name__).warning(
                "TF-Agents' buffer draws from a generator that no checkpoint holds, so this run "
                "will differ from an unbroken one."
            )
