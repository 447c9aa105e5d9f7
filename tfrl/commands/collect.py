"""Recording a saved policy's experience as a data set."""

import contextlib
import math
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from tqdm import tqdm

from tfrl.commands.evaluate import run_environment
from tfrl.commands.policy_flags import RecordingConfig
from tfrl.datasets.readers.hdf5 import FORMAT_VERSION
from tfrl.envs.factory import make_env
from tfrl.errors import NumericalError, UsageError
from tfrl.files import replacing
from tfrl.policies.collapse import load_default
from tfrl.runtime.memory import check_memory
from tfrl.types import Spec
from tfrl.wrappers.adapter import Adapter


def record(config: RecordingConfig) -> Path:
    """Plays the policy and writes its transitions in the layout of D4RL's v2 files."""
    graph, adapter, _ = load_default(config.directory, config.best, config.step)
    path = Path(config.output).expanduser()
    if path.suffix.lower() not in (".hdf5", ".h5"):
        raise UsageError("Name a file that ends in .hdf5, as in --output=data.hdf5.")
    if path.exists():
        raise UsageError(f"{path} exists already. Delete it, or choose another output.")
    if not isinstance(adapter.action_space, Box | Discrete | MultiDiscrete):
        raise UsageError(f"D4RL's layout has no place for actions of {adapter.action_space}.")
    env_config, _ = run_environment(config)
    with contextlib.ExitStack() as closing:
        env = closing.enter_context(make_env(env_config.env_name, env_config))
        env.get_wrapper_attr("play")(adapter)
        first, _ = env.reset(seed=config.seed)  # which shows whether it gives masks
        rows = _allocate(env.get_wrapper_attr("adapter"), config.num_steps)
        try:  # opened before the long work, so that an unwritable place is refused at once
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, f".{path.name}.partial") as raw, h5py.File(raw, "w") as file:
                _play(graph.actor(), env, first, config, rows)
                file.update(rows)
                file.attrs["tfrl_format_version"] = FORMAT_VERSION
                # The masks must fit the actions, of which the policy may never take the last.
                space = adapter.action_space
                if "action_masks" in rows and isinstance(space, Discrete):
                    file.attrs["tfrl_discrete_actions"] = [space.n, space.start]
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error
    return path


def _allocate(adapter: Adapter, count: int) -> dict[str, np.ndarray]:
    space: Any = adapter.action_space
    shape = (math.prod(space.shape),) if space.shape else ()
    row = np.dtype(
        [
            ("observations", np.float32, (adapter.frame_size,)),
            ("actions", np.float32 if space.dtype.kind == "f" else np.int64, shape),
            ("rewards", np.float32),
            ("next_observations", np.float32, (adapter.frame_size,)),
            ("terminals", bool),
            ("timeouts", bool),
        ]
    )
    if adapter.has_masks and not isinstance(space, Box):
        row = np.dtype([*row.descr, ("action_masks", bool, (adapter.spec.action_size,))])
    check_memory(count * row.itemsize, f"Recording {count:,} steps", "Lower num_steps.")
    return {name: np.zeros(count, row[name]) for name in row.names or ()}


def _play(
    policy: Any, env: gymnasium.Env, first: np.ndarray, config: RecordingConfig, rows: dict
) -> None:
    generator = np.random.default_rng([config.seed, 1])  # apart from the environment's own
    adapter, ended = env.get_wrapper_attr("adapter"), True
    for index in tqdm(range(config.num_steps), unit="step", disable=None):
        if ended:
            observation = env.reset()[0] if index else first
            state = np.zeros((1, policy.state_size), np.float32)
        actions, state = policy.act(observation[None], state)
        action = _explore(
            actions[0], observation, adapter.spec, config.exploration_noise, generator
        )
        frames = env.get_wrapper_attr("encoder").frames
        frame = frames[-1]
        following, reward, terminated, truncated, _ = env.step(action)
        if not np.isfinite(np.r_[action, following, reward]).all():
            raise NumericalError(
                f"Step {index:,} has a NaN or infinite action, reward or observation."
            )
        ended = terminated or truncated
        cut = not terminated and (truncated or index == config.num_steps - 1)
        taken = np.ravel(adapter.actions.to_env(action))
        mask = observation[adapter.spec.numbers.stop :]
        values = frame, taken, reward, frames[-1], terminated, cut, mask
        for array, value in zip(rows.values(), values, strict=False):
            array[index : index + 1] = value
        observation = following


def _explore(
    action: np.ndarray,
    observation: np.ndarray,
    spec: Spec,
    noise: float,
    generator: np.random.Generator,
) -> np.ndarray:
    if spec.action_kind == "bounded":  # or a Gaussian's mean far outside would get no noise
        action = action.clip(-1, 1)
    if not spec.action_choices:
        return action + noise * generator.normal(size=action.shape)
    if generator.random() >= noise:
        return action
    scores = observation[spec.numbers.stop :] + generator.random(spec.action_size)  # legal first
    choices = np.split(scores, np.cumsum(spec.action_choices)[:-1])
    return np.reshape([options.argmax() for options in choices], action.shape)
