"""Recording a saved policy's experience as a data set."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from tqdm import tqdm

from tfrl.commands.evaluate import run_environment
from tfrl.commands.policy_flags import RecordingConfig
from tfrl.datasets.readers.hdf5 import FORMAT_VERSION
from tfrl.envs.factory import open_envs, pipeline_for
from tfrl.envs.stepper import BatchPolicy, Choice, Stepper
from tfrl.errors import UsageError
from tfrl.files import replacing
from tfrl.policies.loading import load_default
from tfrl.runtime.memory import check_memory
from tfrl.types import Spec
from tfrl.wrappers.pipeline import Pipeline


def record(config: RecordingConfig) -> Path:
    """Plays the policy and writes its transitions in the layout of D4RL's v2 files."""
    graph, pipeline, _ = load_default(config.directory, config.best, config.step)
    path = Path(config.output).expanduser()
    if path.suffix.lower() not in (".hdf5", ".h5"):
        raise UsageError("Name a file that ends in .hdf5, as in --output=data.hdf5.")
    if path.exists():
        raise UsageError(f"{path} exists already. Delete it, or choose another output.")
    if not isinstance(pipeline.action_space, Box | Discrete | MultiDiscrete):
        raise UsageError(f"D4RL's layout has no place for actions of {pipeline.action_space}.")
    env_config, _ = run_environment(config)
    with open_envs(env_config.env_name, env_config) as envs:
        pipeline_for(envs, env_config)  # which refuses wrappers that normalise
        pipeline = pipeline.for_env(envs.observation_space, envs.action_space)
        stepper = Stepper(envs, pipeline)
        stepper.reset([config.seed])  # which shows whether it gives masks
        rows = _allocate(pipeline, config.num_steps)
        try:  # opened before the long work, so that an unwritable place is refused at once
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, f".{path.name}.partial") as raw, h5py.File(raw, "w") as file:
                _fill(rows, stepper, _exploring(graph.player(), pipeline.spec, config))
                file.update(rows)
                file.attrs["tfrl_format_version"] = FORMAT_VERSION
                # The masks must fit the actions, of which the policy may never take the last.
                space = pipeline.action_space
                if "action_masks" in rows and isinstance(space, Discrete):
                    file.attrs["tfrl_discrete_actions"] = [space.n, space.start]
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error
    return path


def _allocate(pipeline: Pipeline, count: int) -> dict[str, np.ndarray]:
    space: Any = pipeline.action_space
    shape = (math.prod(space.shape),) if space.shape else ()
    row = np.dtype(
        [
            ("observations", np.float32, (pipeline.layout.size,)),
            ("actions", np.float32 if space.dtype.kind == "f" else np.int64, shape),
            ("rewards", np.float32),
            ("next_observations", np.float32, (pipeline.layout.size,)),
            ("terminals", bool),
            ("timeouts", bool),
        ]
    )
    if pipeline.has_masks and not isinstance(space, Box):
        row = np.dtype([*row.descr, ("action_masks", bool, (pipeline.spec.action_size,))])
    check_memory(count * row.itemsize, f"Recording {count:,} steps", "Lower num_steps.")
    return {name: np.zeros(count, row[name]) for name in row.names or ()}


def _fill(rows: dict[str, np.ndarray], stepper: Stepper, policy: BatchPolicy) -> None:
    """Records the first sub-environment's steps, in the order of the fields in `rows`."""
    pipeline: Any = stepper.pipeline
    count, playing = len(rows["rewards"]), stepper.play(policy)
    for index in tqdm(range(count), unit="step", disable=None):
        while True:
            before, step = stepper.observed, next(playing)[0]
            if (idle := stepper.last_step.idle) is None or not idle[0]:
                break
        terminal = step.terminated and step.ended
        values = (
            pipeline.frames(before.observations)[0],
            np.ravel(stepper.last_action[0]),
            step.reward,
            pipeline.frames(stepper.last_step.reached.observations)[0],
            terminal,
            not terminal and (step.ended or index == count - 1),
            step.observation[pipeline.spec.numbers.stop :],
        )
        for array, value in zip(rows.values(), values, strict=False):
            array[index : index + 1] = value


def _exploring(policy: BatchPolicy, spec: Spec, config: RecordingConfig) -> BatchPolicy:
    """Adds Gaussian noise to continuous actions, or makes discrete ones epsilon-greedy."""
    noise, branches = config.exploration_noise, spec.action_choices
    generator = np.random.default_rng([config.seed, 1])  # apart from the environment's own

    def explore(stepper: Stepper) -> Choice:
        actions, extras = policy(stepper)
        if spec.action_kind == "bounded":  # or a Gaussian's mean far outside would get no noise
            actions = actions.clip(-1, 1)
        if not branches:
            return actions + noise * generator.normal(size=actions.shape), extras
        if generator.random() >= noise:
            return actions, extras
        masks = stepper.observation[:, spec.numbers.stop :]
        scores = np.split(masks + generator.random(masks.shape), np.cumsum(branches)[:-1], axis=1)
        return np.stack([each.argmax(axis=1) for each in scores], 1).reshape(actions.shape), extras

    return explore
