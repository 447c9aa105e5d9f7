"""The settings that a search varies, in the form that --space takes.

A list gives the choices, and {"low": ..., "high": ..., "log": ...} gives a range.
"""

from collections.abc import Collection, Mapping
from typing import Any

from tfrl.config.fields import Setting, parse_all, to_text
from tfrl.config.settings import Settings
from tfrl.envs.atari import is_atari
from tfrl.errors import UsageError

# Each is searched up to this many times above and below the value that the agent would have.
_FACTORS = {
    "learning_rate": 10,
    "actor_lr": 10,
    "critic_lr": 10,
    "tau": 4,
    "target_update_freq": 8,
    "exploration_noise": 3,
    "epsilon_timesteps": 5,
    "algae_alpha": 10,
    "q_weight": 4,
    "bc_weight": 10,
    "critic_bc_weight": 10,
    "advantage_scale": 3,
    "conservative_weight": 10,
}
_FIXED = {
    "gae_lambda": {"low": 0.8, "high": 1.0},
    "entropy_weight": {"low": 1e-4, "high": 3e-2, "log": True},
    "expectile": {"low": 0.5, "high": 0.95},
    "n_step": [1, 3, 5],
}
_DISCOUNTS = [0.9, 0.95, 0.98, 0.99, 0.995]


def default_space(settings: Settings, fixed: Collection[str]) -> dict[str, Any]:
    """Returns a space of the usual settings that this agent has, other than the `fixed` ones."""
    values, options = settings.values, settings.declared
    space: dict[str, Any] = {}
    for name, factor in _FACTORS.items():
        value = values.get(name)
        # A tau of 1 copies the network, and then it is the period that sets the target's pace.
        idle = {"tau": value == 1, "target_update_freq": values.get("tau") != 1}.get(name)
        if value and not idle and type(value) in (int, float):
            high = min(value * factor, options[name].at_most or float("inf"))
            low = max(value // factor, 1) if isinstance(value, int) else _rounded(value / factor)
            space[name] = {"low": low, "high": type(value)(_rounded(high)), "log": True}
    space |= {name: entry for name, entry in _FIXED.items() if name in values}
    if settings.mode == "online":
        space["discount"] = sorted({*_DISCOUNTS, values["discount"]} - {None})
        if (length := values.get("rollout_length", 1)) > 1:
            unit = values["sequence_length"] if values.get("recurrent") else 1
            lengths = [length // 8, length // 4, length // 2, length]
            usable = [n for n in lengths if n >= 32 and n % unit == 0]
            space["rollout_length"] = usable or [length, 2 * length, 4 * length]
        if not (values["agent"] in ("brisk", "tabular_q") or is_atari(values["env_name"])):
            switches = ["normalize_rewards"]
            if not values["scale_observations"]:
                switches.append("normalize_observations")
            space |= {name: [False, True] for name in switches if not values[name]}
    return {name: entry for name, entry in space.items() if name not in fixed}


def checked_space(space: Mapping[str, Any], options: Mapping[str, Setting]) -> dict[str, Any]:
    """Checks a space, and returns it with choices as booleans or text, and ranges in full."""
    checked: dict[str, Any] = {}
    for name, entry in space.items():
        is_range = isinstance(entry, dict) and {"low", "high"} == entry.keys() - {"log"}
        if not (is_range or (isinstance(entry, list) and entry)):
            raise UsageError(
                f'The space must give {name} a list of choices, or a range such as {{"low": 1e-4, '
                '"high": 1e-2, "log": true}.'
            )
        given = [entry["low"], entry["high"]] if is_range else entry
        values = [parse_all(options, {name: each})[name] for each in given]
        if name in ("agent", "env_name", "dataset", "seed") or not options[name].affects_learning:
            raise UsageError(f"A search cannot vary {name}. To compare its values, use `sweep`.")
        if not is_range:
            # A setting that is read from a file stays that file's name.
            texts = given if options[name].from_file else map(to_text, values)
            checked[name] = list(dict.fromkeys(values if options[name].type is bool else texts))
            continue
        low, high = values
        log = entry.get("log", False)
        if any(type(value) not in (int, float) for value in values):
            raise UsageError(f"{name} is not one number, so give the space a list of its choices.")
        if low >= high or not isinstance(log, bool) or (log and low <= 0):
            raise UsageError(
                f'The range of {name} needs "low" below "high", and with "log": true, above 0.'
            )
        checked[name] = {"low": low, "high": high, "log": log}
    return checked


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
