"""The buffers behind an agent's batches, filled by an environment or from a data set."""

import gc
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.config.sections import ReplayConfig
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.encoding import encoded_blocks
from tfrl.errors import DatasetError, UsageError
from tfrl.replay.frames import FrameStore
from tfrl.replay.hindsight import Hindsight
from tfrl.replay.n_step import NStep
from tfrl.replay.ring import check_fits_in_memory
from tfrl.replay.samplers import Layout, Replay, Uniform
from tfrl.runtime.devices import HOST
from tfrl.runtime.seeds import Stream, stream_key
from tfrl.runtime.variables import assign_all, named_variables, read_all
from tfrl.types import Spec, Transition, check_needs
from tfrl.wrappers.adapter import Adapter

_ROWS, _INITIAL, _NEXT_ACTION = "transitions", "initial_observation", "next_action"
_STREAM = "stream"


class ReplaySpec(NamedTuple):
    """What an agent wants of replay, on a task whose transitions are `row_spec`."""

    replay: Replay
    needs: Sequence[str]
    needs_rewards: bool
    spec: Spec
    row_spec: Transition
    seed: int


def _map_observations(function: Callable[[Any], Any], rows: Transition) -> Transition:
    return rows.replace(
        observation=function(rows.observation), next_observation=function(rows.next_observation)
    )


class Experience:
    """A buffer of transitions and, for an agent that needs them, one of first observations.

    Attributes:
        keeps_masks: Whether stored observations end in their legal options. Where every option is
            always legal, those would take 8 bytes an option in each row.
    """

    def __init__(self, order: ReplaySpec, batch_size: int, keeps_masks: bool) -> None:
        spec, self._replay, self.batch_size = order.spec, order.replay, batch_size
        self.keeps_masks = keeps_masks or not spec.action_choices
        self._mask_size = 0 if self.keeps_masks else sum(spec.action_choices)
        self._stored_size = spec.observation_size - self._mask_size
        self._stored_observation = tf.TensorSpec([self._stored_size], spec.stored_dtype)
        self._frames: FrameStore | None = None
        self._hindsight: Hindsight | None = None
        gc.collect()  # an earlier run's buffers lie in reference cycles, and would pile up

    def _open(self, layouts: Mapping[str, Layout]) -> None:
        with tf.device(HOST):
            self._tables = {
                name: (self._replay.sampler if name == _ROWS else Uniform()).open(layout)
                for name, layout in layouts.items()
            }
        self._buffers = {name: table.buffer for name, table in self._tables.items()}
        self.buffer = self._buffers[_ROWS]
        self.variables = list(named_variables([self._buffers, self._frames]).values())
        self._draws = {
            key: variable
            for name, table in self._tables.items()
            for key, variable in table.state(name).items()
        }

    def follow(self, replay: Replay) -> None:
        """Takes the transforms of an agent whose settings may have changed."""
        if replay.sampler != self._replay.sampler:
            raise UsageError("The sampler of an agent's replay cannot change in mid-run.")
        self._replay = replay

    def draw(self, after: Sequence[tf.Tensor] = ()) -> Transition:
        """A batch as the agent composed it, with the fields that it needs among the extras."""
        transforms = list(self._replay.transforms)
        with tf.device(HOST):
            # TensorFlow does not see that a dataset reads the buffer, and would race the write.
            with tf.control_dependencies(after):
                drawn = {name: next(table.draws) for name, table in self._tables.items()}
            batch, places = drawn.pop(_ROWS)
            extras = self._tables[_ROWS].extras(places)
            extras |= {name: self._with_masks(rows) for name, (rows, _) in drawn.items()}
            # It only picks observations, so those of the steps between need not be put together.
            if transforms and isinstance(transforms[0], NStep) and not self._hindsight:
                batch = transforms.pop(0)(batch)
            batch = self._frames.unpack(batch) if self._frames else batch
            batch = self._relabel(batch, places)
        batch = _map_observations(self._with_masks, batch)
        for transform in transforms:
            batch = transform(batch)
        return batch.replace(extras={**batch.extras, **extras})

    def set_priorities(self, priorities: tf.Tensor) -> None:
        """Of the last batch."""
        with tf.device(HOST):
            self._tables[_ROWS].set_priorities(priorities)

    def draws(self) -> dict[str, Any]:
        """What decides the next draws: each buffer's place in its sequence, and any priorities."""
        return read_all(self._draws)

    def restore_draws(self, draws: dict[str, Any]) -> None:
        """The inverse of `draws`."""
        assign_all(self._draws, draws)
        if not self._tables[_ROWS].repeatable:
            logging.getLogger(__name__).warning(
                "TF-Agents' buffer draws from a generator that no checkpoint holds, so this run "
                "will differ from an unbroken one."
            )

    def _relabel(self, batch: Transition, places: Any) -> Transition:
        return batch

    def _with_masks(self, observation: tf.Tensor) -> tf.Tensor:
        if not self._mask_size:
            return observation
        shape = [self.batch_size, *observation.shape[1:-1], self._mask_size]
        return tf.concat([observation, tf.ones(shape, observation.dtype)], axis=-1)

    def _as_stored(self, rows: Transition) -> Transition:
        if not self._mask_size:
            return rows
        return _map_observations(lambda observation: observation[..., : self._stored_size], rows)

    def _stored_spec(self, row_spec: Transition) -> Transition:
        return _map_observations(lambda _: self._stored_observation, row_spec)


class LiveExperience(Experience):
    """What the agent gathers itself."""

    def __init__(
        self,
        order: ReplaySpec,
        num_stack_frames: int,
        config: ReplayConfig,
        batch_size: int,
        keeps_masks: bool,
        hindsight: Hindsight | None = None,
    ) -> None:
        super().__init__(order, batch_size, keeps_masks)
        self._hindsight, self._goal_seed = hindsight, stream_key(order.seed, Stream.HINDSIGHT)
        check_needs(order.needs, [_INITIAL])
        capacity, width = config.replay_capacity, order.spec.num_envs
        steps = order.replay.sampler.steps or 1
        if capacity < width * steps:
            factor = " x n_step" if steps > 1 else ""
            raise UsageError(f"replay_capacity must be at least num_envs{factor}, {width * steps}.")
        stored_spec = self._stored_spec(order.row_spec)
        if hindsight:  # which must know where a row came from
            extras = {**stored_spec.extras, _STREAM: tf.TensorSpec([], tf.int32)}
            stored_spec = stored_spec.replace(extras=extras)
        if order.spec.images and config.replay == "tfrl":
            room = capacity + width * steps  # for n steps even where each is an episode
            with tf.device(HOST):
                self._frames = FrameStore(order.spec, num_stack_frames, width, room)
            stored_spec = self._frames.packed_spec(stored_spec)
        seed = stream_key(order.seed, Stream.REPLAY)
        rows = Layout(stored_spec, width, capacity // width, seed, config.replay, batch_size)
        layouts = {_ROWS: rows}
        if order.needs:
            seed = stream_key(order.seed, Stream.INITIAL_OBSERVATIONS)
            layouts[_INITIAL] = Layout(self._stored_observation, 1, capacity, seed, *rows[4:])
        check_fits_in_memory([layout.spec for layout in layouts.values()], capacity)
        self._open(layouts)
        if hindsight:
            with tf.device(HOST):
                self._draws["hindsight"] = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.variables.append(self._draws["hindsight"])

    def would_lose_masks(self, rows: Transition) -> bool:
        """Whether an option is illegal in these NumPy rows, though the buffer keeps no masks."""
        size = self._stored_size
        return not self.keeps_masks and not (
            rows.observation[:, size:].all() and rows.next_observation[:, size:].all()
        )

    def add(self, rows: Transition, starts: tf.Tensor) -> list[tf.Tensor]:
        """Stores steps [T, width, ...], of which `starts` are their episode's first.

        With images, T must be 1.

        Returns:
            What `draw` must wait for.
        """
        with tf.device(HOST):
            buffer, rows = self._buffers[_ROWS], self._as_stored(rows)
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

    def state(self, transitions: bool, cut: Any = False) -> Iterator[Any]:
        """In parts small enough that saving them takes little memory.

        Without `transitions`, only first observations, as the next may be a whole episode away.
        `cut` tells the streams whose episode is to end with their newest row.
        """
        if transitions:
            frames = read_all(self._frames.metadata if self._frames else {})
            frames |= {"starting": frames["starting"] | cut} if frames else {}
            yield {"draws": self.draws(), "oldest": self._tables[_ROWS].oldest(), "frames": frames}
            yield from self._frames.blocks() if self._frames else ()
        for name, buffer in self._buffers.items():
            blocks = buffer.blocks() if transitions or name == _INITIAL else ()
            end: list[Any] = [None]
            for block, following in itertools.pairwise(itertools.chain(blocks, end)):
                if name == _ROWS and following is None:
                    block = block.replace(ended=np.array(block.ended))
                    block.ended[-1:] |= cut
                yield {"buffer": name, "fields": tf.nest.flatten(block)}

    def restore(self, parts: Iterator[Any], transitions: bool) -> None:
        """The inverse of `state`, on empty buffers."""
        with tf.device(HOST):
            if not transitions:
                self._add_blocks(parts)
                return
            state = next(parts)
            self._tables[_ROWS].begin_at(state["oldest"])
            if self._frames:
                assign_all(self._frames.metadata, state["frames"])
            self._add_blocks(parts)
            self.restore_draws(state["draws"])  # last, as adding rows sets their priorities

    def _relabel(self, batch: Transition, places: Any) -> Transition:
        if not self._hindsight:
            return batch
        extras = dict(batch.extras)
        streams = tf.cast(tf.reshape(extras.pop(_STREAM), [self.batch_size, -1])[:, 0], tf.int64)
        times = tf.ensure_shape(self._tables[_ROWS].times(places), [self.batch_size])
        count = self._draws["hindsight"].assign_add(1)
        seed = tf.stack([tf.constant(self._goal_seed, tf.int64), count])
        batch = batch.replace(extras=extras)
        return self._hindsight.relabel(batch, self.buffer, times, streams, seed)

    def _add_blocks(self, parts: Iterator[Any]) -> None:
        for part in parts:
            if self._frames and "slots" in part:
                self._frames.write(**part)
                continue
            buffer = self._buffers[part["buffer"]]
            fields = map(_widened, part["fields"], tf.nest.flatten(buffer.data_spec))
            buffer.add_block(tf.nest.pack_sequence_as(buffer.data_spec, list(fields)))


def _widened(field: Any, spec: tf.TensorSpec) -> np.ndarray:
    """In observations that were stored without masks, every option was legal."""
    field = np.array(field)
    if field.shape[2:] == spec.shape:
        return field
    return np.pad(field, [(0, 0), (0, 0), (0, spec.shape[0] - field.shape[2])], constant_values=1)


class LoggedExperience(Experience):
    """A data set, which is read again on resume."""

    def __init__(
        self,
        order: ReplaySpec,
        dataset: Dataset,
        adapter: Adapter,
        library: str,
        batch_size: int,
        capacity: int | None = None,
        clip_rewards: bool = False,
    ) -> None:
        masked = adapter.layout.mask is not None or dataset.action_masks is not None
        super().__init__(order, batch_size, keeps_masks=masked)
        check_needs(order.needs, [_INITIAL, _NEXT_ACTION])
        row_spec = self._stored_spec(order.row_spec)
        if row_spec.extras:
            raise UsageError(f"The agent stores {', '.join(row_spec.extras)}, which no log has.")
        if dataset.rewards is None and order.needs_rewards:
            raise DatasetError(
                "The data has no rewards. Name them with --reward_column, or clone it with "
                "--agent=bc."
            )
        stored = [_NEXT_ACTION] if _NEXT_ACTION in order.needs else []
        row_spec = row_spec.replace(extras=dict.fromkeys(stored, row_spec.action))
        length = min(capacity or len(dataset), len(dataset))
        if length < (order.replay.sampler.steps or 1):
            raise DatasetError(f"The data has {length} transitions, which is fewer than n_step.")
        seed = stream_key(order.seed, Stream.DATASET)
        layouts = {_ROWS: Layout(row_spec, 1, length, seed, library, batch_size)}
        if _INITIAL in order.needs:
            seed = stream_key(order.seed, Stream.DATASET_STARTS)
            starts = int(dataset.ends[-length:].sum())
            layouts[_INITIAL] = Layout(row_spec.observation, 1, starts, seed, library, batch_size)
        self._open(layouts)
        with tf.device(HOST):
            for block in map(self._as_stored, encoded_blocks(dataset, adapter)):
                rows = block.replace(extras={name: block.extras[name] for name in stored})
                rows = rows.replace(reward=tf.sign(rows.reward)) if clip_rewards else rows
                self.buffer.add_block(rows[:, None])
                if _INITIAL in order.needs:
                    first = block.observation[block.extras["starting"], None]
                    self._buffers[_INITIAL].add_block(first)
