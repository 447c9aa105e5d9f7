"""The settings that decide which stages a pipeline has."""

import dataclasses
from typing import Literal

from tfrl.config.fields import option


@dataclasses.dataclass(frozen=True, kw_only=True)
class PipelineConfig:
    """The settings of the stages, which a saved policy keeps."""

    num_stack_frames: int = option(
        1,
        "The agent sees this many of the latest observations at once.",
        at_least=1,
        at_most=1_000,
        inherited=True,
    )
    time_feature: bool = option(
        False, "Append the share of the time limit that has passed to observations.", inherited=True
    )
    history: Literal["auto", "on", "off"] = option(
        "off",
        "Whether the policy sees past observations, its own past actions and the episode's clock. "
        "With auto, brisk finds out from its experience.",
        inherited=True,
    )
    history_length: int = option(
        64,
        "The history reaches back so many steps or, with auto, at most so many.",
        at_least=1,
        at_most=1_024,
        inherited=True,
    )
    history_clock: bool = option(
        True,
        "Whether a history counts the episode's steps. In a log, that count would only date a row.",
        inherited=True,
    )
    action_bins: int | None = option(
        None,
        "Make Box actions discrete, with this many values for each number.",
        at_least=2,
        inherited=True,
    )
    detect_masks: bool = option(
        True,
        'Also read an action mask from a method action_masks() or an entry "mask" that fits the '
        "actions, and refuse a mask that allows no action.",
    )
    controller: str = option(
        "",
        "Begin as this controller, a function or a class named as my_module:rule, and learn a "
        "correction to it. This is for brisk.",
        inherited=True,
    )
    max_action_change: tuple[float, ...] | None = option(
        None,
        "A continuous action moves by at most so much in a step, in its own units. Give one "
        "number, or one for each entry. This is for brisk.",
        above=0,
        inherited=True,
    )
