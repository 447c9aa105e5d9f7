"""Fitted Q evaluation (Le et al. 2019, arXiv:1903.08738): a policy's value from logged data."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.encoding import encoded_blocks, observation_moments
from tfrl.errors import DatasetError, NumericalError, UsageError
from tfrl.eval.episodes import BatchPolicy
from tfrl.losses import squared_error, td_target
from tfrl.networks import Adam, Networks, Style, move_targets
from tfrl.networks.builder import seeded_initializers
from tfrl.replay import TFUniformReplayBuffer
from tfrl.types import Array
from tfrl.wrappers.adapter import Adapter

_HIDDEN_SIZES, _BATCH_SIZE, _LEARNING_RATE = (128, 128), 256, 1e-3
# The target moves fast enough for this many horizons of backups, which miss e^-6 of the value.
_HORIZONS = 6


def estimate_return(
    policy: BatchPolicy,
    dataset: Dataset,
    adapter: Adapter,
    discount: float,
    updates: int,
    seed: int,
) -> float:
    """The mean discounted return from the data's initial states, as a fitted critic predicts it."""
    if dataset.rewards is None:
        raise DatasetError("Fitted Q evaluation needs rewards. Name them with --reward_column.")
    buffer, initial_inputs = _fill_buffer(policy, dataset, adapter, seed)
    batches = iter(buffer.as_dataset(_BATCH_SIZE))
    horizon = 1 / (1 - discount) if discount < 1 else int(dataset.episode_lengths.max())
    tau = min(_HORIZONS * horizon / updates, 1.0)
    # Values in this unit are of order one, whatever the rewards' scale.
    unit = horizon * (float(np.sqrt(np.mean(np.square(dataset.rewards, dtype=float)))) or 1.0)
    with seeded_initializers(seed):
        # Layer normalisation bounds the values of actions that the data lacks.
        [critic], [target] = Networks(_HIDDEN_SIZES).build_with_targets(
            "critic", initial_inputs.shape[1], 1, Style(layer_norm="before", output_range=1e-3)
        )
    optimizer = Adam([critic], keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, updates))

    @tf.function
    def fit() -> None:
        (inputs, reward, terminated, next_inputs), _ = next(batches)
        backup = td_target(reward / unit, terminated, target(next_inputs)[:, 0], discount)
        with tf.GradientTape() as tape:
            loss = squared_error(critic(inputs)[:, 0], backup)
        optimizer.minimize(loss, tape)
        move_targets([target], [critic], tau)

    step = fit.get_concrete_function()
    for _ in range(updates):
        step()
    estimate = unit * float(np.mean(target(initial_inputs)))
    if not np.isfinite(estimate):
        raise NumericalError("Fitted Q evaluation diverged. A lower --discount may help.")
    return estimate


def _fill_buffer(
    policy: BatchPolicy, dataset: Dataset, adapter: Adapter, seed: int
) -> tuple[TFUniformReplayBuffer, np.ndarray]:
    """The policy is fixed, so it acts on each next observation once, beforehand."""
    spec = adapter.spec
    mean, deviation = observation_moments(dataset, adapter)

    def join(observation: np.ndarray, action: Array) -> np.ndarray:
        if spec.action_kind == "discrete":
            action = tf.one_hot(action, spec.action_size)
        elif spec.action_kind == "bounded":  # as the environment gets a Gaussian's mean
            action = np.clip(action, -1, 1)
        return np.hstack([(observation - mean) / (deviation + 1e-3), action], dtype=np.float32)

    def with_policy(observation: np.ndarray) -> np.ndarray:
        state = np.zeros((len(observation), policy.state_size), np.float32)
        action, state = policy.act(observation, state)
        if np.any(state):
            raise UsageError("Fitted Q evaluation cannot estimate a policy that has a memory.")
        return join(observation, action)

    inputs = tf.TensorSpec([spec.observation_size + spec.action_size])
    row_spec = inputs, tf.TensorSpec([]), tf.TensorSpec([], tf.bool), inputs
    buffer = TFUniformReplayBuffer(row_spec, 1, len(dataset), seed=seed)
    initial = []
    for block in encoded_blocks(dataset, adapter):
        logged, following = (
            join(block.observation, block.action),
            with_policy(block.next_observation),
        )
        buffer.add_block(
            tuple(f[:, None] for f in (logged, block.reward, block.terminated, following))
        )
        initial.append(block.observation[block.extras["starting"]])
    return buffer, with_policy(np.concatenate(initial))
