"""The buffers behind an agent's batches, filled by an environment or from a data set."""

import gc
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.config.sections import ReplayConfig
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.encoding import encoded_blocks
from tfrl.errors import DatasetError, UsageError
from tfrl.replay.frames import FrameStore
from tfrl.replay.hindsight import Hindsight
from tfrl.replay.prioritized import PrioritizedReplayBuffer
from tfrl.replay.ring import check_fits_in_memory
from tfrl.replay.samplers import NStep, Prioritized, Replay, Uniform
from tfrl.replay.uniform import TFAgentsBuffer, TFUniformReplayBuffer
from tfrl.runtime.devices import HOST
from tfrl.runtime.executor import call_with_autograph
from tfrl.runtime.seeds import Stream, stream_key
from tfrl.runtime.variables import assign_all, named_variables, read_all
from tfrl.types import Spec, Transition, check_needs
from tfrl.wrappers.pipeline import Pipeline

_TRANSITIONS, _INITIAL = "transitions", "initial_observation"  # the buffers' names in checkpoints
_NEXT_ACTION, _STREAM = "next_action", "stream"  # extras of a stored row


class ReplaySpec(NamedTuple):
    """What an agent wants of replay, on a task whose transitions have the spec `row_spec`."""

    replay: Replay
    needs: Sequence[str]
    needs_rewards: bool
    spec: Spec
    row_spec: Transition
    seed: int


class Experience:
    """A buffer of transitions and, for an agent that needs them, one of first observations.

    Attributes:
        keeps_masks: Whether stored observations end in their action masks. Where every action is
            always legal, the masks would waste 8 bytes for each action in each row.
    """

    def __init__(
        self, wanted: ReplaySpec, library: str, batch_size: int, keeps_masks: bool
    ) -> None:
        """`library` is the setting `replay`: whether the buffers are tfrl's or TF-Agents'."""
        spec = wanted.spec
        self.batch_size = batch_size
        self.keeps_masks = keeps_masks or not spec.action_choices
        self._replay, self._seed, self._library = wanted.replay, wanted.seed, library
        self._mask_size = 0 if self.keeps_masks else spec.actions.mask_size
        self._stored_size = spec.observation_size - self._mask_size
        self._stored_observation = tf.TensorSpec([self._stored_size], spec.stored_dtype)
        self._buffers: dict[str, Any] = {}
        self._iterators: dict[str, Iterator[Any]] = {}
        self._sampler_state: dict[str, tf.Variable] = {}
        self._prioritized: PrioritizedReplayBuffer | None = None
        self._frames: FrameStore | None = None
        self._hindsight: Hindsight | None = None
        gc.collect()  # an earlier run's buffers lie in reference cycles, and would pile up

    @property
    def buffer(self) -> Any:
        """The buffer of transitions."""
        return self._buffers[_TRANSITIONS]

    @property
    def variables(self) -> list[tf.Variable]:
        """Every variable that storing and drawing use."""
        return list(named_variables([self._buffers, self._frames, self._sampler_state]).values())

    def follow(self, replay: Replay) -> None:
        """Takes the transforms of an agent whose settings may have changed."""
        if replay.sampler != self._replay.sampler:
            raise UsageError("The sampler of an agent's replay cannot change in mid-run.")
        self._replay = replay

    def draw(self, after: Sequence[tf.Tensor] = ()) -> Transition:
        """Draws a batch as the agent composed it, once the tensors in `after` are computed."""
        transforms, extras = list(self._replay.transforms), {}
        with tf.device(HOST):
            # TensorFlow does not see that a dataset reads the buffer, and would race the write.
            with tf.control_dependencies(after):
                drawn = {name: next(iterator) for name, iterator in self._iterators.items()}
            batch, origin = drawn[_TRANSITIONS]
            if self._prioritized:
                self._drawn_rows = origin
                extras["importance"] = self._prioritized.importance(origin)
            if _INITIAL in drawn:
                extras[_INITIAL] = self._with_masks(drawn[_INITIAL][0])
            # NStep keeps two observations of a sequence, so it saves unpacking the others' frames.
            if transforms and isinstance(transforms[0], NStep) and not self._hindsight:
                batch = transforms.pop(0)(batch)
            if self._frames:
                batch = self._frames.unpack(batch)
            if self._hindsight:
                batch = self._relabel(self._hindsight, batch, origin)
        batch = batch.map_observations(self._with_masks)
        for transform in transforms:
            batch = call_with_autograph(transform, batch)
        return batch.replace(extras={**batch.extras, **extras})

    def set_priorities(self, priorities: tf.Tensor) -> None:
        """Gives the rows of the last batch these priorities, if it was drawn by priority."""
        if self._prioritized:
            with tf.device(HOST):
                self._prioritized.set_priorities(self._drawn_rows, priorities)

    def draws(self) -> dict[str, Any]:
        """Returns what decides the next draws: each buffer's count of draws, and any priorities."""
        return read_all(self._sampler_state)

    def restore_draws(self, draws: dict[str, Any]) -> None:
        """Restores what the method `draws` returned."""
        assign_all(self._sampler_state, draws)
        if self._library != "tfrl":
            logging.getLogger(__name__).warning(
                "TF-Agents' buffer draws from a generator that no checkpoint holds, so this run "
                "will differ from an unbroken one."
            )

    def _add_buffer(self, name: str, spec: Any, width: int, length: int, stream: Stream) -> None:
        """Allocates `length` items for each of `width` environments. `stream` seeds the draws."""
        sampler = self._replay.sampler if name == _TRANSITIONS else Uniform()
        seed = stream_key(self._seed, stream)
        buffer: Any
        with tf.device(HOST):
            if self._library != "tfrl":
                if isinstance(sampler, Prioritized):
                    raise UsageError("TF-Agents' buffer has no priorities. Use replay=tfrl.")
                buffer = TFAgentsBuffer(spec, width, length)
                iterator = iter(buffer.as_dataset(self.batch_size, sampler.steps))
            elif isinstance(sampler, Prioritized):
                buffer = PrioritizedReplayBuffer(spec, width, length, sampler.steps, seed=seed)
                iterator = map(buffer.sample, itertools.repeat(self.batch_size))
                priorities = {"levels": list(buffer.tree.levels), "highest": buffer.highest}
                self._sampler_state |= named_variables(
                    {name: buffer.draws, "priorities": priorities}
                )
                self._prioritized = buffer
            else:
                buffer = TFUniformReplayBuffer(spec, width, length, seed=seed)
                iterator = buffer.quick_draws(self.batch_size, sampler.steps)
                self._sampler_state[name] = buffer.draws
        self._buffers[name], self._iterators[name] = buffer, iterator

    def _relabel(self, hindsight: Hindsight, batch: Transition, origin: Any) -> Transition:
        """`origin` came with the draw: a prioritised buffer's rows, or else a `BufferInfo`."""
        extras = dict(batch.extras)
        streams = tf.cast(tf.reshape(extras.pop(_STREAM), [self.batch_size, -1])[:, 0], tf.int64)
        if self._prioritized:
            times = self._prioritized.times(origin)
        else:
            times = origin.ids[:, 0] if origin.ids.shape.rank == 2 else origin.ids
        times = tf.ensure_shape(times, [self.batch_size])
        count = self._sampler_state["hindsight"].assign_add(1)
        seed = tf.stack([tf.constant(stream_key(self._seed, Stream.HINDSIGHT), tf.int64), count])
        return hindsight.relabel(batch.replace(extras=extras), self.buffer, times, streams, seed)

    def _with_masks(self, observation: tf.Tensor) -> tf.Tensor:
        if not self._mask_size:
            return observation
        shape = [self.batch_size, *observation.shape[1:-1], self._mask_size]
        return tf.concat([observation, tf.ones(shape, observation.dtype)], axis=-1)

    def _as_stored(self, rows: Transition) -> Transition:
        if not self._mask_size:
            return rows
        return rows.map_observations(lambda observation: observation[..., : self._stored_size])

    def _stored_spec(self, row_spec: Transition) -> Transition:
        return row_spec.map_observations(lambda _: self._stored_observation)


class LiveExperience(Experience):
    """The transitions that the agent collects itself."""

    def __init__(
        self,
        wanted: ReplaySpec,
        num_stack_frames: int,
        config: ReplayConfig,
        batch_size: int,
        keeps_masks: bool,
        hindsight: Hindsight | None = None,
    ) -> None:
        super().__init__(wanted, config.replay, batch_size, keeps_masks)
        self._hindsight = hindsight
        check_needs(wanted.needs, [_INITIAL])
        capacity, width = config.replay_capacity, wanted.spec.num_envs
        steps = wanted.replay.sampler.steps or 1
        if capacity < width * steps:
            factor = " x n_step" if steps > 1 else ""
            raise UsageError(f"replay_capacity must be at least num_envs{factor}, {width * steps}.")
        stored_spec = self._stored_spec(wanted.row_spec)
        if hindsight:  # which must know where a row came from
            extras = {**stored_spec.extras, _STREAM: tf.TensorSpec([], tf.int32)}
            stored_spec = stored_spec.replace(extras=extras)
        if wanted.spec.images and config.replay == "tfrl":
            room = capacity + width * steps  # for n steps even where each is an episode
            with tf.device(HOST):
                self._frames = FrameStore(wanted.spec, num_stack_frames, width, room)
            stored_spec = self._frames.packed_spec(stored_spec)
        specs = [stored_spec, self._stored_observation] if wanted.needs else [stored_spec]
        check_fits_in_memory(specs, capacity)
        self._add_buffer(_TRANSITIONS, stored_spec, width, capacity // width, Stream.REPLAY)
        if wanted.needs:
            stream = Stream.INITIAL_OBSERVATIONS
            self._add_buffer(_INITIAL, self._stored_observation, 1, capacity, stream)
        if hindsight:
            with tf.device(HOST):
                self._sampler_state["hindsight"] = tf.Variable(0, dtype=tf.int64, trainable=False)

    def would_lose_masks(self, rows: Transition) -> bool:
        """Whether an action is illegal in these NumPy rows, though the buffer keeps no masks."""
        size = self._stored_size
        return not self.keeps_masks and not (
            rows.observation[:, size:].all() and rows.next_observation[:, size:].all()
        )

    def add(self, rows: Transition, starts: tf.Tensor) -> list[tf.Tensor]:
        """Stores steps [T, width, ...], of which `starts` are their episode's first.

        With images, T must be 1.

        Returns:
            The tensors that `draw` must wait for.
        """
        with tf.device(HOST):
            buffer, rows = self.buffer, self._as_stored(rows)
            if self._hindsight:
                streams = tf.broadcast_to(tf.range(starts.shape[1]), tf.shape(starts))
                rows = rows.replace(extras={**rows.extras, _STREAM: streams})
            stored = [buffer.add_block(self._frames.pack(rows[0])[None] if self._frames else rows)]
            if self._frames:
                stored.append(buffer.keep_latest(self._frames.whole_steps()))
            if _INITIAL in self._buffers:
                first = tf.gather_nd(rows.observation, tf.where(starts))[:, None]
                stored.append(self._buffers[_INITIAL].add_block(first))
        return stored

    def clear(self, draws: dict[str, Any]) -> None:
        """Forgets all that was stored, and goes back to what the method `draws` had returned."""
        for buffer in self._buffers.values():
            buffer.clear()
        assign_all(self._sampler_state, draws)

    def blocks(self) -> Iterator[Transition]:
        """Yields the transitions [T, width, ...] in NumPy, oldest first, if they have no images."""
        whole = tf.TensorSpec([self._stored_size + self._mask_size])
        for block in self.buffer.blocks():
            block = block.replace(extras={k: v for k, v in block.extras.items() if k != _STREAM})
            yield block.map(np.array).map_observations(lambda field: _widened(field, whole))

    def state(self, transitions: bool, cut: Any = False) -> Iterator[Any]:
        """Yields the buffers' content, in parts small enough that saving takes little memory.

        Args:
            transitions: If false, only first observations are saved, because a resumed run might
                wait a whole episode for its next one.
            cut: For each environment, whether its episode is to end with its newest row.
        """
        if transitions:
            frames = {}
            if self._frames:
                frames = read_all(self._frames.metadata)
                frames["starting"] = frames["starting"] | cut
            oldest = self._prioritized.oldest() if self._prioritized else None
            yield {"draws": self.draws(), "oldest": oldest, "frames": frames}
            if self._frames:
                yield from self._frames.blocks()
            blocks: Iterator[Any] = itertools.chain(self.buffer.blocks(), [None])
            for block, following in itertools.pairwise(blocks):
                if following is None:  # so this block has the newest rows
                    block = block.replace(ended=np.array(block.ended))
                    block.ended[-1:] |= cut
                yield {"buffer": _TRANSITIONS, "fields": tf.nest.flatten(block)}
        if _INITIAL in self._buffers:
            for block in self._buffers[_INITIAL].blocks():
                yield {"buffer": _INITIAL, "fields": tf.nest.flatten(block)}

    def restore(self, parts: Iterator[Any], transitions: bool) -> None:
        """Fills the empty buffers with the parts that `state` yielded."""
        with tf.device(HOST):
            if not transitions:
                self._add_blocks(parts)
                return
            state = next(parts)
            if self._prioritized:
                self._prioritized.begin_at(state["oldest"])
            if self._frames:
                assign_all(self._frames.metadata, state["frames"])
            self._add_blocks(parts)
            self.restore_draws(state["draws"])  # last, as adding rows sets their priorities

    def _add_blocks(self, parts: Iterator[Any]) -> None:
        for part in parts:
            if self._frames and "slots" in part:
                self._frames.write(**part)
                continue
            buffer = self._buffers[part["buffer"]]
            fields = map(_widened, part["fields"], tf.nest.flatten(buffer.data_spec))
            buffer.add_block(tf.nest.pack_sequence_as(buffer.data_spec, list(fields)))


def _widened(field: Any, spec: tf.TensorSpec) -> np.ndarray:
    """Adds masks to observations that were stored without, as every action was legal then."""
    field = np.array(field)
    if field.shape[2:] == spec.shape:
        return field
    return np.pad(field, [(0, 0), (0, 0), (0, spec.shape[0] - field.shape[2])], constant_values=1)


def check_rewards(dataset: Dataset, needed: bool) -> None:
    """Refuses data without rewards, if an agent needs them."""
    if dataset.rewards is None and needed:
        raise DatasetError(
            "The data has no rewards. Name them with --reward_column, or clone it with --agent=bc."
        )


class LoggedExperience(Experience):
    """The transitions of a data set. Checkpoints leave them out, as a resume reads them again."""

    def __init__(
        self,
        wanted: ReplaySpec,
        dataset: Dataset,
        pipeline: Pipeline,
        library: str,
        batch_size: int,
        capacity: int | None = None,
        clip_rewards: bool = False,
    ) -> None:
        masked = pipeline.layout.mask is not None or dataset.action_masks is not None
        super().__init__(wanted, library, batch_size, keeps_masks=masked)
        check_needs(wanted.needs, [_INITIAL, _NEXT_ACTION])
        row_spec = self._stored_spec(wanted.row_spec)
        if row_spec.extras:
            raise UsageError(f"The agent stores {', '.join(row_spec.extras)}, which no log has.")
        check_rewards(dataset, wanted.needs_rewards)
        stored = [_NEXT_ACTION] if _NEXT_ACTION in wanted.needs else []
        row_spec = row_spec.replace(extras=dict.fromkeys(stored, row_spec.action))
        length = min(capacity or len(dataset), len(dataset))
        if length < (wanted.replay.sampler.steps or 1):
            raise DatasetError(f"The data has {length} transitions, which is fewer than n_step.")
        self._add_buffer(_TRANSITIONS, row_spec, 1, length, Stream.DATASET)
        if _INITIAL in wanted.needs:
            starts = int(dataset.ends[-length:].sum())
            self._add_buffer(_INITIAL, row_spec.observation, 1, starts, Stream.DATASET_STARTS)
        with tf.device(HOST):
            for block in map(self._as_stored, encoded_blocks(dataset, pipeline)):
                rows = block.replace(extras={name: block.extras[name] for name in stored})
                rows = rows.replace(reward=tf.sign(rows.reward)) if clip_rewards else rows
                self.buffer.add_block(rows[:, None])
                if _INITIAL in wanted.needs:
                    first = block.observation[block.extras["starting"], None]
                    self._buffers[_INITIAL].add_block(first)
