"""Recording the experience of a saved policy or of a rule as a data set."""

import dataclasses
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
from tfrl.envs.factory import EnvConfig, open_envs, pipeline_for
from tfrl.envs.stepper import BatchPolicy, Choice, Stepper
from tfrl.errors import UsageError
from tfrl.eval.baselines import CONTROLLER, RANDOM, controller_policy, random_policy
from tfrl.files import replacing
from tfrl.policies.loading import load_to_act
from tfrl.runtime.memory import check_memory
from tfrl.types import Spec
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.pipeline import Pipeline
from tfrl.wrappers.rules import find_rule


def record(config: RecordingConfig) -> Path:
    """Plays the policy and writes its transitions in the layout of D4RL's v2 files."""
    path = Path(config.output).expanduser()
    if path.suffix.lower() not in (".hdf5", ".h5"):
        raise UsageError("Name a file that ends in .hdf5, as in --output=data.hdf5.")
    if path.exists():
        raise UsageError(f"{path} exists already. Delete it, or choose another output.")
    env_config, pipeline, policy = _who_plays(config)
    with open_envs(env_config.env_name, env_config) as envs:
        own = pipeline_for(envs, env_config)  # which also refuses wrappers that normalise
        if pipeline:
            pipeline = pipeline.for_env(envs.observation_space, envs.action_space)
        else:
            pipeline, rule = own, env_config.controller
            pipeline.controller = find_rule("baseline", rule) if rule else None
        if not isinstance(pipeline.action_space, Box | Discrete | MultiDiscrete):
            raise UsageError(f"D4RL's layout has no place for actions of {pipeline.action_space}.")
        policy = policy or random_policy(pipeline.spec, config.seed)
        stepper = Stepper(envs, pipeline)
        stepper.reset([config.seed])  # which shows whether it gives masks
        rows = _allocate(pipeline, config.num_steps)
        try:  # opened before the long work, so that an unwritable place is refused at once
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, f".{path.name}.partial") as raw, h5py.File(raw, "w") as file:
                _fill(rows, stepper, _exploring(policy, pipeline.spec, config))
                file.update(rows)
                file.attrs["tfrl_format_version"] = FORMAT_VERSION
                # The masks must fit the actions, of which the policy may never take the last.
                space = pipeline.action_space
                if "action_masks" in rows and isinstance(space, Discrete):
                    file.attrs["tfrl_discrete_actions"] = [space.n, space.start]
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from error
    return path


def _who_plays(config: RecordingConfig) -> tuple[EnvConfig, Pipeline | None, BatchPolicy | None]:
    """Returns the environment, any saved pipeline, and the policy unless that is random."""
    rule, arguments = config.baselines, config.env_kwargs or {}
    if rule and ("," in rule or config.best or config.step is not None):
        raise UsageError("collect records one rule, or one policy of a run.")
    if rule and not (config.run_dir or config.env_name):
        raise UsageError("Name the rule's environment, with --env_name or --run_dir.")
    env = run_environment(config, arguments)[0] if config.run_dir or not rule else EnvConfig()
    env = dataclasses.replace(env, env_kwargs=env.env_kwargs | arguments)
    if not rule or rule == CONTROLLER:
        graph, pipeline, _ = load_to_act(
            config.directory, config.best, config.step, config.controller
        )
        if rule and not pipeline.controller:
            raise UsageError(f"{config.directory} has no controller. Name one, as my_module:rule.")
        return env, pipeline, controller_policy if rule else graph.player()
    # The rule plays as a controller, so it gets the same noise and bounds as a policy.
    stages = PipelineConfig(controller="" if rule == RANDOM else rule)
    env = dataclasses.replace(env, env_name=config.env_name or env.env_name, **vars(stages))
    return env, None, None if rule == RANDOM else controller_policy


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
