"""The buffers behind an agent's batches, filled by an environment or from a data set."""

import dataclasses
import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import tensorflow as tf

from tfrl.config import option
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.encoding import encoded_blocks
from tfrl.errors import DatasetError, UsageError
from tfrl.replay import TFUniformReplayBuffer
from tfrl.replay.ring import check_fits_in_memory
from tfrl.replay.tf_agents import TFAgentsBuffer
from tfrl.runs.variables import assign_all, named_variables, read_all
from tfrl.training.learner import Learner, Stream, stream_key
from tfrl.types import Transition
from tfrl.wrappers.adapter import Adapter

_ROWS, _INITIAL, _NEXT_ACTION = "transitions", "initial_observation", "next_action"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """Replay"""

    replay: Literal["tfrl", "tf_agents"] = option("tfrl", "Whose TFUniformReplayBuffer to use.")
    replay_capacity: int = option(1_000_000, "Transitions kept.", at_least=1)
    sample_batch_size: int = option(256, "Transitions in an update.", at_least=1, at_most=2**20)


class _Experience:
    """A buffer of transitions and, for an agent that needs them, one of first observations."""

    def __init__(
        self, layouts: Mapping[str, tuple[Any, int, int, int]], library: str, batch_size: int
    ) -> None:
        """Each layout is a buffer's spec, number of streams, length and seed."""
        gc.collect()  # an earlier run's buffers lie in reference cycles, and would pile up
        self._exact = library == "tfrl"
        self._buffers: dict[str, TFUniformReplayBuffer | TFAgentsBuffer] = {
            name: TFUniformReplayBuffer(spec, width, length, seed=seed)
            if self._exact
            else TFAgentsBuffer(spec, width, length)
            for name, (spec, width, length, seed) in layouts.items()
        }
        self._iterators = {
            name: iter(buffer.as_dataset(sample_batch_size=batch_size))
            for name, buffer in self._buffers.items()
        }
        self.variables = list(named_variables(self._buffers).values())
        self._draws = {
            name: buffer.draws
            for name, buffer in self._buffers.items()
            if isinstance(buffer, TFUniformReplayBuffer)
        }

    def draw(self, after: Sequence[tf.Tensor] = ()) -> Transition:
        """A batch, with the fields that the agent needs among its extras."""
        # TensorFlow does not see that a dataset reads the buffer, and would let it race the write.
        with tf.control_dependencies(after):
            drawn = {name: next(iterator)[0] for name, iterator in self._iterators.items()}
        batch = drawn.pop(_ROWS)
        return batch._replace(extras={**batch.extras, **drawn})

    def draws(self) -> dict[str, Any]:
        """Where each buffer is in its sequence of draws."""
        return read_all(self._draws)

    def restore_draws(self, draws: dict[str, Any]) -> None:
        """The inverse of `draws`."""
        assign_all(self._draws, draws)
        if not self._exact:
            logging.getLogger(__name__).warning(
                "TF-Agents' buffer draws from a generator that no checkpoint holds, so this run "
                "will differ from an unbroken one."
            )


class LiveExperience(_Experience):
    """What the agent gathers itself. Checkpoints hold all of it."""

    def __init__(
        self,
        learner: Learner,
        row_spec: Transition,
        width: int,
        config: ReplayConfig,
        batch_size: int,
    ) -> None:
        needs, capacity = _check_needs(learner, [_INITIAL]), config.replay_capacity
        if capacity < width:
            raise UsageError(f"replay_capacity must be at least num_envs, which is {width}.")
        seed = stream_key(learner.seed, Stream.REPLAY)
        layouts = {_ROWS: (row_spec, width, capacity // width, seed)}
        if needs:
            seed = stream_key(learner.seed, Stream.INITIAL_OBSERVATIONS)
            layouts[_INITIAL] = (row_spec.observation, 1, capacity, seed)
        check_fits_in_memory([layout[0] for layout in layouts.values()], capacity)
        super().__init__(layouts, config.replay, batch_size)

    def add(self, rows: Transition, observation: tf.Tensor, starting: tf.Tensor) -> list[tf.Tensor]:
        """Stores rows [T, width, ...], and those of `observation` that are `starting` an episode.

        Returns:
            What `draw` must wait for.
        """
        stored = [self._buffers[_ROWS].add_block(rows)]
        if _INITIAL in self._buffers:
            first = tf.gather(observation, tf.where(starting))
            stored.append(self._buffers[_INITIAL].add_block(first))
        return stored

    def documents(self) -> Iterator[Any]:
        """The state, in pieces small enough that saving it takes little memory."""
        yield {"draws": self.draws()}
        for name, buffer in self._buffers.items():
            for block in buffer.blocks():
                yield {"buffer": name, "fields": tf.nest.flatten(block)}

    def restore(self, documents: Iterator[Any]) -> None:
        """The inverse of `documents`, on empty buffers."""
        self.restore_draws(next(documents)["draws"])
        for document in documents:
            buffer = self._buffers[document["buffer"]]
            buffer.add_block(tf.nest.pack_sequence_as(buffer.data_spec, document["fields"]))


class LoggedExperience(_Experience):
    """A data set, which is read again on resume."""

    def __init__(
        self,
        learner: Learner,
        dataset: Dataset,
        adapter: Adapter,
        library: str,
        batch_size: int,
        capacity: int | None = None,
    ) -> None:
        needs, row_spec = _check_needs(learner, [_INITIAL, _NEXT_ACTION]), learner.transition_spec()
        if row_spec.extras:
            raise UsageError(f"The agent stores {', '.join(row_spec.extras)}, which no log has.")
        if dataset.rewards is None and learner.agent.needs_rewards:
            raise DatasetError(
                "The data has no rewards. Name them with --reward_column, or clone it with "
                "--agent=bc."
            )
        stored = [_NEXT_ACTION] if _NEXT_ACTION in needs else []
        row_spec = row_spec._replace(extras=dict.fromkeys(stored, row_spec.action))
        length = min(capacity or len(dataset), len(dataset))
        layouts = {_ROWS: (row_spec, 1, length, stream_key(learner.seed, Stream.DATASET))}
        if _INITIAL in needs:
            seed = stream_key(learner.seed, Stream.DATASET_STARTS)
            layouts[_INITIAL] = (row_spec.observation, 1, int(dataset.ends[-length:].sum()), seed)
        super().__init__(layouts, library, batch_size)

        for block in encoded_blocks(dataset, adapter):
            rows = block._replace(extras={name: block.extras[name] for name in stored})
            self._buffers[_ROWS].add_block(tf.nest.map_structure(lambda f: f[:, None], rows))
            if _INITIAL in needs:
                self._buffers[_INITIAL].add_block(block.observation[block.extras["starting"], None])


def _check_needs(learner: Learner, offered: list[str]) -> Sequence[str]:
    if unknown := set(learner.agent.needs) - set(offered):
        raise UsageError(
            f"The agent needs {', '.join(sorted(unknown))}; this loop offers {', '.join(offered)}."
        )
    return learner.agent.needs
