"""The defaults of a run on a real plant, and of any run that has to reach a verdict."""

from tfrl.agents.brisk import Brisk
from tfrl.config.settings import Settings
from tfrl.errors import UsageError
from tfrl.training.request import Request
from tfrl.training.resolution import plant_settings
from tfrl.training.task_defaults import Fit, is_new

INTERACTIVE = "interactive"  # what a summary lists in place of an environment
_ASKING = {"eval_interval", "baselines", "stop_at_return"}  # for evaluations
_CANDIDATES, _CANDIDATES_UNDER_LIMIT = 5, 20
_HISTORY_LENGTH = 16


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
    # It has no reviews, and nearly every plant hides some of its state.
    if issubclass(settings.agent_class, Brisk) and settings.values["history"] == "auto":
        defaults |= {"history": "on", "history_length": _HISTORY_LENGTH}
    return request.with_settings(settings.fitted_with(defaults))


def check_evaluations(settings: Settings) -> None:
    """Refuses a setting of evaluations in a run that has none."""
    if not settings.values["eval_episodes"]:
        for name in sorted(_ASKING & settings.given.keys()):
            if settings.values[name]:
                raise UsageError(f"{name} needs evaluations. Give eval_episodes, as 10.")


def fit_evaluations(settings: Settings) -> list[Fit]:
    """Gives the verdict several policies to choose from."""
    values = settings.values
    if is_real(settings) or not (values["controller"] or values["cost_limit"] is not None):
        return []
    count = _CANDIDATES if values["cost_limit"] is None else _CANDIDATES_UNDER_LIMIT
    interval = max(values["max_timesteps"] // count, 1_000)
    if interval >= values["eval_interval"]:
        return []
    return [Fit({"eval_interval": interval}, "Each evaluation may find the policy to keep")]
