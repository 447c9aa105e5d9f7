"""Defaults that are fitted to a new run: to its task's scales, its `num_envs` and its length."""

import contextlib
import dataclasses
import itertools
import logging
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tfrl.agents.brisk import Brisk
from tfrl.agents.catalogue import AGENTS
from tfrl.config.fields import to_text
from tfrl.config.sections import INTERVALS
from tfrl.config.settings import Settings
from tfrl.envs.batch import EnvBatch
from tfrl.envs.stepper import Stepper
from tfrl.errors import RunFolderError
from tfrl.eval.baselines import random_policy
from tfrl.runs.folder import holds_run, stored_settings
from tfrl.training.request import Request
from tfrl.training.resolution import ONLINE, is_mujoco, presets_for, resolve
from tfrl.wrappers.pipeline import Pipeline

SHORT = "-short"  # ends the default name of a run that was fitted to its length

_SAMPLED_STEPS = 200
_MANY = 8  # times as many environments as the preset has
_STEPS_EACH = 1_000  # of many environments, so that each gets through a long episode
_SHORTEST_ROLLOUT = 32
_FEW_STEPS, _LARGEST_BOOST = 120_000, 16
_ROWS_AN_UPDATE, _FEWEST_UPDATES, _MOST_UPDATES = 20, 500, 100_000
_FEWEST_STEPS_EACH = 10_000  # of a few environments, so that each gets through several episodes


class Fit(NamedTuple):
    """Defaults that take the place of the preset's, and a sentence that says why."""

    defaults: dict[str, Any]
    cause: str

    def sentence(self, given: Collection[str] = ()) -> str | None:
        """Says what the run takes, unless all of it is `given` otherwise."""
        taken = [f"{k}={to_text(v)}" for k, v in self.defaults.items() if k not in given]
        return f"{self.cause}, so this run takes {', '.join(taken)}." if taken else None


def fitted(request: Request, fits: list[Fit], suffix: str = "") -> Request:
    """The request with these defaults, which do not enter the run's name."""
    for fit in fits:
        settings = request.settings.fitted_with(fit.defaults)
        request = request.with_settings(settings, [*filter(None, [fit.sentence(settings.given)])])
    # A flag that overrules a fitted default does belong in the name.
    return request.as_stored(suffix) if fits else request


def is_new(request: Request) -> bool:
    """Whether the run begins here. One that resumes keeps what it began with."""
    return not (request.writes and request.resume and holds_run(request.settings.directory()))


def fit_intervals(settings: Settings, factor: int) -> Settings:
    """Multiplies each interval that was neither set nor fitted before."""
    if factor <= 1:
        return settings
    names = INTERVALS - settings.given.keys() - settings.fitted
    return settings.fitted_with({name: settings.values[name] * factor for name in names})


def fit_to_width(settings: Settings, width: int) -> list[Fit]:
    """Lengthens a run with far more environments than its preset, or it would learn too little."""
    values, defaults = settings.values, {}
    usual = settings.agent_class.defaults.get("num_envs", 1)
    for table in presets_for(values["agent"], values):
        usual = table.get("num_envs", usual)
    if width < _MANY * usual:
        return []
    steps = _STEPS_EACH * width
    if settings.agent_class.on_policy:
        length = settings.defaults["rollout_length"]
        defaults["rollout_length"] = max(length * usual // width, min(length, _SHORTEST_ROLLOUT))
        growth = (defaults | settings.given)["rollout_length"] * width / (length * usual)
        # Larger batches make each update worth more, but not in proportion.
        steps = round(settings.defaults["max_timesteps"] * math.sqrt(growth))
    defaults["max_timesteps"] = max(steps, settings.defaults["max_timesteps"])
    defaults = {k: v for k, v in defaults.items() if k not in settings.given and v != values[k]}
    return [Fit(defaults, f"{width:,} environments step together")] if defaults else []


def narrowed(request: Request) -> Request:
    """Gives a run of `brisk` with few steps its number of environments, before those are made."""
    settings = request.settings
    if not _has_few_steps(settings):
        return request
    if fit_to_length(settings, 1) and not is_new(short := request.as_stored(SHORT)):
        return short
    count = max(settings.run.max_timesteps // _FEWEST_STEPS_EACH, 1)
    if not is_new(request) or count >= settings.values["num_envs"] or request.instance_defaults:
        return request
    return request.with_settings(settings.fitted_with({"num_envs": count}))


def fit_to_few_steps(settings: Settings) -> list[Fit]:
    """Has `brisk` spend computation in place of steps. An extended run works as hard as usual."""
    if not _has_few_steps(settings):
        return []
    values, steps, defaults = settings.values, settings.run.max_timesteps, dict[str, Any]()
    boost = min(round((_FEW_STEPS / steps) ** 2), _LARGEST_BOOST)
    if values["controller"]:  # More would fit the noise, beside which a correction does little.
        boost = min(boost, _LARGEST_BOOST // 2)
    if boost > 1 and "num_updates_per_env_step" not in settings.given:
        defaults |= {"update_boost": float(boost), "boost_timesteps": steps}
        # A third of the gradient steps, or the policy would settle on what little it has seen.
        if (third := steps * boost // 12) > values["entropy_steps"]:
            defaults["entropy_steps"] = third
    shorter = {
        "start_training_timesteps": max(steps // 8, 250),
        "burst_timesteps": max(steps // 8, 400),
        "first_return_window": max(steps // 10, 100),
        "log_interval": max(steps // 10, 100),
        "checkpoint_interval": max(steps // 2, 1_000),
    }
    defaults |= {name: value for name, value in shorter.items() if value < values[name]}
    defaults |= {"num_envs": values["num_envs"]} if "num_envs" in settings.fitted else {}
    return [Fit(defaults, f"{steps:,} steps are few")] if defaults else []


def _has_few_steps(settings: Settings) -> bool:
    return (
        issubclass(settings.agent_class, Brisk) and settings.run.max_timesteps <= _FEW_STEPS / 1.5
    )


def fit_to_rows(rows: int) -> list[Fit]:
    """Gives offline `brisk` its length. Any longer, and its critics would learn the log's noise."""
    updates = int(round(min(max(rows / _ROWS_AN_UPDATE, _FEWEST_UPDATES), _MOST_UPDATES), -2))
    defaults = {"max_timesteps": updates, "eval_interval": updates // 2}
    defaults |= {"log_interval": updates // 20, "checkpoint_interval": max(updates // 10, 1_000)}
    return [Fit(defaults, f"The log has {rows:,} transitions to learn from")]


def fit_to_length(settings: Settings, width: int) -> list[Fit]:
    """Makes a run learn that would otherwise end before its first update."""
    values, steps = settings.values, settings.values["max_timesteps"]
    first = _steps_to_learn(settings, width)
    if first <= steps:
        return []
    quarter = max(steps // 4, 1)
    if "max_timesteps" not in settings.given:
        defaults = {"max_timesteps": first + steps}
    elif settings.agent_class.on_policy:
        defaults = {"rollout_length": max(quarter // width, 1)}
    else:
        names = "start_training_timesteps", "num_random_actions", "update_interval"
        defaults = {name: quarter for name in names if values[name] > quarter}
    defaults = {name: value for name, value in defaults.items() if name not in settings.given}
    return [Fit(defaults, f"No update would come within {steps:,} steps")] if defaults else []


def check_extension(settings: Settings, width: int) -> None:
    """Refuses to make a full-length run of a stored one that was fitted to a short length."""
    if not settings.fitted:
        return
    task = {name: settings.values[name] for name in ("env_name", "init_from")}
    task["agent"] = settings.run.agent if settings.run.agent in AGENTS else settings.agent_class
    preset = resolve(ONLINE, task, None).defaults
    afresh = dataclasses.replace(settings, defaults=preset)
    for fit in fit_to_width(afresh, width):
        afresh = afresh.with_defaults(fit.defaults)
    began = stored_settings(settings.directory())["max_timesteps"]
    fits = fit_to_length(afresh.with_given({"max_timesteps": began}), width)
    names = [name for fit in fits for name in fit.defaults if name in settings.fitted]
    if names and settings.run.max_timesteps >= _steps_to_learn(afresh, width):
        flags = " ".join(f"--{name}={settings.values[name]}" for name in names)
        raise RunFolderError(
            f"{settings.directory()} was fitted to a run of {began:,} steps, which would spoil one "
            f"of {settings.run.max_timesteps:,}. Begin that under another save_dir or run_name, or "
            f"go on all the same by adding {flags}."
        )


def _steps_to_learn(settings: Settings, width: int) -> int:
    """The length of the shortest run that makes an update."""
    values = settings.values
    if settings.agent_class.on_policy:
        return values["rollout_length"] * width
    apart = max(values["update_interval"], math.ceil(1 / values["num_updates_per_env_step"]))
    return values["start_training_timesteps"] + apart


def has_known_units(settings: Settings, env: gymnasium.Env | None) -> bool:
    """Whether a preset, or the run that `init_from` names, has settled the normalisation."""
    values = settings.values
    return bool(values["init_from"] or presets_for(values["agent"], values) or is_mujoco(env))


def sample_task(envs: EnvBatch, pipeline: Pipeline) -> tuple[np.ndarray, ...]:
    """Returns observations' numbers and rewards under random actions, alike for any seed."""
    numbers: list[np.ndarray] = []
    rewards, carried = [], envs.carried_states()
    stepper, policy = Stepper(envs.first(1), pipeline), random_policy(pipeline.spec, seed=0)
    # Training reports a simulator's failure, and can save and go past it.
    with contextlib.suppress(Exception):
        while (left := _SAMPLED_STEPS - len(numbers)) > 0:
            stepper.reset([len(numbers)])
            episode = stepper.play(policy, active=np.arange(stepper.num_envs) == 0)
            for step in itertools.islice(episode, left):
                numbers.append(step.observation[0, pipeline.spec.numbers])
                rewards.append(step.reward[0])
    envs.set_carried_states(carried)  # or evaluations would differ from those of a resumed run
    return np.array(numbers), np.array(rewards)


def fit_to_observations(request: Request, numbers: np.ndarray) -> list[Fit]:
    """Normalises observations far from unit scale. `numbers` are rows without pixels or masks."""
    values = request.settings.values
    if values["normalize_observations"] or values.get("scale_observations"):
        return []
    if not (fault := _observation_fault(numbers)):
        return []
    cause = f"Observations are far from unit scale ({fault})"
    if not (request.networks or values.get("rules")):
        return [Fit({"normalize_observations": True}, cause)]
    if "normalize_observations" not in request.settings.given:
        logging.getLogger(__name__).warning(
            f"{cause}, and your networks or rules get them as they are. Unless those were written "
            "for these units, add --normalize_observations."
        )
    return []


def fit_to_rewards(settings: Settings, rewards: np.ndarray | None) -> list[Fit]:
    """Scales rewards far from unit scale. If they are unknown, they get a running normaliser."""
    values = settings.values
    # These are in the units of the rewards that the agent learns from.
    stated = values["reward_shift"] or settings.given.keys() & {"min_return", "max_return"}
    if stated or values["normalize_rewards"] or values.get("clip_rewards"):
        return []
    if rewards is None:
        fit = Fit({"normalize_rewards": True}, "The only environment cannot be sampled first")
        return [] if "reward_scale" in settings.given else [fit]
    rewards = rewards[np.isfinite(rewards)].astype(np.float64)
    size = abs(rewards[rewards != 0]).mean() if rewards.any() else 1
    # One small cost for each step says nothing about the prize at a goal.
    if not (size > 100 or (size < 0.005 and np.ptp(rewards))):
        return []
    cause = f"Rewards are far from unit scale (about {size:.2g})"
    return [Fit({"reward_scale": float(f"{1 / size:.1g}")}, cause)]


def _observation_fault(numbers: np.ndarray) -> str | None:
    """Names an entry far from unit scale. A few among hundreds, like contact forces, are fine."""
    if numbers.size:
        numbers = numbers[np.isfinite(numbers).all(axis=1)]
    if not numbers.size:
        return None
    typical, largest = np.median(abs(numbers), axis=0), abs(numbers).max(axis=0)
    varying = np.ptp(numbers, axis=0) > 0
    offset = varying & (typical > np.maximum(3, 20 * numbers.std(axis=0, dtype=np.float64)))
    large = (typical > 15) | offset
    if np.mean(large) >= 0.05:
        entry = np.where(large, typical, 0).argmax()
        return f"entry {entry} is about {typical[entry]:.3g}"
    if varying.any() and (largest[varying].max() < 0.05 or np.mean(largest[varying] < 1e-3) >= 0.2):
        entry = np.where(varying, largest, np.inf).argmin()
        return f"entry {entry} stays within {largest[entry]:.2g} of 0"
    return None
