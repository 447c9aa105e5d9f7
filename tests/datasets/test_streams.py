"""Blocks of time in place of units, and how far back a log's process remembers."""

import numpy as np
import pytest

import tfrl
from tests.streams import READING, stream
from tfrl.datasets import streams
from tfrl.datasets.encoding import encoded_blocks
from tfrl.datasets.holdout import split_episodes
from tfrl.datasets.memory import history_for_log, with_history
from tfrl.types import Transition
from tfrl.wrappers.pipeline import Pipeline


def plain(dataset):
    return Pipeline(dataset.observation_space, dataset.action_space)


@pytest.mark.parametrize("units", [1, 3])
def test_few_units_are_held_out_by_time_with_gaps_longer_than_their_memory(units):
    log = stream(12_000) | {"episode": np.arange(12_000) * units // 12_000}
    dataset = tfrl.load_dataset(log, **READING)
    assert streams.memory(dataset) in (16, 32)  # as 0.9 to the power of 16 is 0.19
    trained, held = split_episodes(dataset, 0.3)
    assert len(held) == pytest.approx(0.3 * len(dataset), rel=0.01)
    assert (held.ends.sum(), held.rows[-1]) == (4 * units, dataset.rows[-1])
    for unit in range(units):
        ours, theirs = (part.rows[part.units == unit].astype(int) for part in (trained, held))
        assert abs(ours[:, None] - theirs).min() > 32
    for part in trained, held:  # No history or return reaches over a gap.
        assert part.ends[:-1][np.diff(part.rows) > 1].all()
    if units > 1:  # A stored run keeps the one unit that it held out.
        assert len(set(split_episodes(dataset, 0.3, reading_version=2)[1].units)) == 1


def test_blocks_keep_terminal_episodes_whole_and_customers_are_no_stream():
    log = stream(3_000) | {"episode": np.zeros(3_000), "terminal": np.arange(3_000) % 30 == 29}
    dataset = tfrl.load_dataset(log, **READING)
    blocks, ends = streams.in_blocks(dataset)
    assert blocks.max() >= 20 and (ends == dataset.ends).all()
    assert all(len(part) % 30 == 0 for part in split_episodes(dataset, 0.3))
    log |= {"episode": np.arange(3_000) // 300, "terminal": np.ones(3_000, bool)}
    assert not streams.is_stream(tfrl.load_dataset(log, **READING))


@pytest.mark.parametrize(("delay", "lengths"), [(0, [0]), (2, [2]), (6, [8, 32])])
def test_a_history_is_as_long_as_the_dead_time(delay, lengths):
    dataset = tfrl.load_dataset(stream(delay=delay), **READING)
    assert history_for_log(dataset, plain(dataset), 64) in lengths


def test_a_drift_calls_for_no_history():
    log = stream()
    dataset = tfrl.load_dataset(log | {"reward": log["reward"] + np.arange(2_500) / 50}, **READING)
    assert history_for_log(dataset, plain(dataset), 64) == 0


def test_a_logs_history_is_the_one_that_a_policy_gets_step_by_step():
    log = stream(300) | {"episode": np.arange(300) // 170}
    dataset = tfrl.load_dataset(log, **READING)
    pipeline, seen = with_history(plain(dataset), 50), []
    state = pipeline.initial_state(1)
    for frame, action, end in zip(dataset.observations, dataset.actions, dataset.ends, strict=True):
        observation, state = pipeline.run(np, frame[None], None, state, frames=True)
        state = pipeline.act(pipeline.actions.from_rows(action[None]), state)[1].cleared(end[None])
        seen.append(observation[0])
    encoded = Transition.join([*encoded_blocks(dataset, pipeline)]).observation
    np.testing.assert_array_equal(encoded, seen)
    assert not encoded[:, -1].any()  # the clock, which would only date a row


@pytest.mark.parametrize("shape", [(600, 4), (1_000, 10), (2_000, 20)])
def test_pure_noise_calls_for_no_history(shape):
    generator = np.random.default_rng(0)
    log = {"obs": generator.normal(size=shape), "reward": generator.normal(size=shape[0])}
    dataset = tfrl.load_dataset(log | {"action": generator.integers(2, size=shape[0])})
    assert history_for_log(dataset, plain(dataset), 64) == 0


def test_a_few_long_batches_are_held_out_whole_and_a_last_flag_leaves_a_stream():
    log = stream(5_000)
    batches = tfrl.load_dataset(log | {"terminal": np.arange(5_000) % 500 == 499}, **READING)
    assert [len(part) for part in split_episodes(batches, 0.3)] == [3_500, 1_500]
    flagged = tfrl.load_dataset(log | {"terminal": np.arange(5_000) == 4_999}, **READING)
    assert split_episodes(flagged, 0.3)[1].ends.sum() == 4


def test_a_process_that_outlasts_every_lag_has_the_longest_memory_and_a_counter_has_none():
    log = stream(6_400)
    slow, counter = np.sin(np.arange(6_400) / 500), np.arange(6_400.0)
    found = [
        streams.memory(tfrl.load_dataset(log | {"price": x}, **READING)) for x in (slow, counter)
    ]
    assert found[0] == 64 and found[1] <= 32
