"""The defaults of a run on a real plant, and of any run that has to reach a verdict."""

import dataclasses
import inspect
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfrl.config.settings import Settings
from tfrl.datasets.memory import history_lengths
from tfrl.envs.mailbox import Mailbox
from tfrl.errors import UsageError
from tfrl.runs.folder import settings_in
from tfrl.training.request import INTERACTIVE, Request
from tfrl.training.resolution import BRISK, ONLINE, plant_settings
from tfrl.training.task_defaults import Fit, fit_to_few_steps, is_new
from tfrl.wrappers.config import PipelineConfig
from tfrl.wrappers.pipeline import Pipeline

_ASKING = {"eval_interval", "baselines", "stop_at_return"}  # for evaluations
_CANDIDATES, _CANDIDATES_UNDER_LIMIT = 10, 20
_LONGEST_HISTORY = 32
_DEAR_STEPS, _ENDLESS = 10_000, 10**15  # An open-ended run begins as one of few steps does.


def interactive_request(
    observation_space: gymnasium.Space, action_space: gymnasium.Space, arguments: Mapping[str, Any]
) -> Request:
    """Checks the arguments of `Trainer.interactive`."""
    for name in sorted(arguments.keys() & {"env_name", "eval_episodes", *_ASKING}):
        raise UsageError(f"An interactive run plays no episodes of its own, so it takes no {name}.")
    mailbox = Mailbox(observation_space, action_space)
    # The same script is to go on after a kill, and another plant's script must not.
    digest = zlib.crc32(f"{observation_space}{action_space}{arguments.get('seed')}".encode())
    named: dict[str, Any] = {
        "agent": BRISK,
        "run_name": f"{Path(sys.argv[0]).stem or 'plant'}-{digest:08x}",
    }
    in_file = settings_in(arguments.get("config"))
    named = {name: value for name, value in named.items() if name not in in_file}
    request = Request.of_arguments(ONLINE, **named | dict(arguments), env_name=mailbox)
    if request.settings.agent_class.on_policy:
        raise UsageError(
            f"{request.settings.run.agent} learns only from the actions of its newest weights, "
            f"for which ask would have to wait. Take an agent with replay, such as {BRISK}."
        )
    if "agent" in arguments or "agent" in in_file:
        return request
    why = "it is the default in a loop of your own"
    return request.with_settings(dataclasses.replace(request.settings, why_agent=why))


def is_real(settings: Settings) -> bool:
    """Whether the run has one environment, which is to be handled as real hardware."""
    values = settings.values
    if settings.objects.get("env_name", "").startswith(INTERACTIVE):
        return True
    return bool(values.get("eval_in_training_env") and plant_settings(values))


def with_one_environment(request: Request) -> Request:
    """Gives a real plant the defaults that must be settled before its pipeline is made."""
    settings = request.settings
    if not (is_real(settings) and is_new(request)):
        return request
    defaults: dict[str, object] = {"replay_open_episode": False}
    if not any(settings.given.get(name) for name in _ASKING):
        defaults |= {"eval_episodes": 0, "eval_interval": 0}
    if not request.instance_defaults:
        defaults["num_envs"] = 1
    notes = [Fit(dict(defaults), "The only environment may be real").sentence(settings.given)]
    if isinstance(request.source("env_name"), Mailbox):
        notes = []
        if not settings.agent_class.unit_free:
            defaults["normalize_observations"] = True
        if "max_timesteps" not in settings.given:
            for fit in fit_to_few_steps(settings.with_given({"max_timesteps": _DEAR_STEPS})):
                defaults |= fit.defaults
            defaults["max_timesteps"] = _ENDLESS
    return request.with_settings(settings.fitted_with(defaults), [*filter(None, notes)])


def with_history(request: Request, pipeline: Pipeline) -> Request:
    """Gives `brisk` a history from the start, where a review cannot tell whether it needs one.

    A real plant has no reviews, and a controller's own state is hidden. Where all actions are
    discrete, a needless history was found to cost most of the gain, so those get none.
    """
    settings, spec = request.settings, pipeline.spec
    is_blind = inspect.isclass(pipeline.controller) or is_real(settings)
    is_open = settings.values["history"] == "auto" and "history" not in settings.given
    fits = spec.actions.bounds and not (
        request.networks or spec.images or settings.values["init_from"]
    )
    if not (is_blind and is_open and fits and is_new(request)):
        return request
    lengths = history_lengths(spec.numbers.stop, spec.actions, _LONGEST_HISTORY)
    if not lengths:
        return request
    fit = Fit({"history": "on", "history_length": lengths[-1]}, "Some state may be hidden")
    settings = settings.fitted_with(fit.defaults)
    pipeline.arrange(settings.section(PipelineConfig))
    return request.with_settings(settings, [*filter(None, [fit.sentence(settings.given)])])


def check_evaluations(settings: Settings) -> None:
    """Refuses a setting of evaluations in a run that has none."""
    if not settings.values["eval_episodes"]:
        if not settings.values["eval_in_training_env"]:
            raise UsageError("eval_episodes must be at least 1, not 0.")
        for name in sorted(_ASKING & settings.given.keys()):
            if settings.values[name]:
                raise UsageError(f"{name} needs evaluations. Give eval_episodes, as 10.")


def fit_evaluations(settings: Settings) -> list[Fit]:
    """Gives the verdict several policies to choose from."""
    values = settings.values
    if is_real(settings) or not (values["controller"] or values["cost_limit"] is not None):
        return []
    count = _CANDIDATES if values["cost_limit"] is None else _CANDIDATES_UNDER_LIMIT
    interval = max(values["max_timesteps"] // count, 500)
    if interval >= values["eval_interval"]:
        return []
    return [Fit({"eval_interval": interval}, "Each evaluation may find the policy to keep")]
