"""The settings that a run has changed since it began."""

import logging
from collections.abc import Mapping
from typing import Any

from tfrl.config.fields import parse_all
from tfrl.config.sections import INTERVALS
from tfrl.config.settings import Settings
from tfrl.errors import UsageError, did_you_mean
from tfrl.training.assembly import Assembly

# They decide nothing that is learned, and a later command may give them anew.
_UNRECORDED = {"max_timesteps", "stop_at_return", *INTERVALS}
_OF_A_SCHEDULE = {"learning_rate", "split_lr", "lr_schedule", "schedule_timesteps"}


class Changes:
    """A run is still known by its first settings. Its checkpoints hold what came after.

    Attributes:
        settings: Those in force.
        made: The "step" and the new "settings" of each change.
        extends_schedule: False in a run that an earlier release began, which goes on as it would.
    """

    def __init__(self, settings: Settings, parts: Assembly) -> None:
        self.settings, self._parts = settings, parts
        self.made: list[dict[str, Any]] = []
        self.extends_schedule = True

    def make(self, given: Mapping[str, Any]) -> bool:
        """Puts settings in force. Tells whether that has to be saved."""
        for name in given:
            self._check_can_change(name)
        values = parse_all(self.settings.declared, given)
        old, traits = self.settings, self.settings.agent_class
        recorded = {
            name: value
            for name, value in values.items()
            if name not in _UNRECORDED and (value != old.values[name] or name in traits.logarithms)
        }
        # The length is written out, or it would follow a new max_timesteps in this process alone.
        if "schedule_timesteps" in old.declared:
            length = old.with_given(recorded).values["schedule_timesteps"]
            if length != old.values["schedule_timesteps"]:
                recorded["schedule_timesteps"] = length
            values["schedule_timesteps"] = length
        new = old.with_given(values)
        if recorded:
            self._parts.apply(new, old, set(recorded))
            self.made.append({"step": self._parts.loop.step, "settings": recorded})
        self.settings = new
        return bool(recorded)

    def restore(self, made: list[dict[str, Any]]) -> None:
        """Makes a checkpoint's changes again, before its variables get their values."""
        given = {name: value for change in made for name, value in change["settings"].items()}
        if given:
            new = self.settings.with_given(given)
            self._parts.apply(new, self.settings, set())
            self.settings, self.made = new, made

    def schedule_end(self) -> int | None:
        """The step at which the learning rate has fallen to 0, if it falls."""
        values = self.settings.values
        falls = values.get("lr_schedule") != "constant" and not self._is_replaced("lr_schedule")
        return values.get("schedule_timesteps") if falls else None

    def extend_ended_schedule(self) -> str | None:
        """Call before a step is made, which would otherwise teach nothing. Gives what to say."""
        length, step = self.schedule_end(), self._parts.loop.step
        if not (length and step >= length and self.extends_schedule):
            return None
        planned = self.settings.run.max_timesteps
        longer = planned if planned > step else 2 * step
        self.make({"schedule_timesteps": longer})
        return f"Training goes on past its learning-rate schedule, which grows to {longer:,} steps."

    def check_schedule(self, end: int) -> None:
        """For the runs whose schedule cannot be extended, if training is to go past it."""
        if not (length := self.schedule_end()) or end <= length:
            return
        cause = f"The learning rate is 0 from step {length:,} on, where schedule_timesteps ends."
        if not self.extends_schedule:
            logging.getLogger(__name__).warning(
                f"{cause} In Python, trainer.change(schedule_timesteps={end}) makes it longer."
            )
        elif self.settings.values.get("num_workers", 1) > 1:
            raise UsageError(
                f"{cause} Workers cannot lengthen it, so begin another run with "
                f"--schedule_timesteps={end}. --init_from gives that the weights of this one."
            )

    def _check_can_change(self, name: str) -> None:
        options = self.settings.declared
        possible = [n for n in options if options[n].changeable or n in _UNRECORDED]
        if name not in possible:
            fault = f"{name} cannot change in mid-run."
            if name not in options:
                fault = f"This run has no setting {name}.{did_you_mean(name, possible)}"
            own = " Your agent can declare more, with option(..., changeable=True)."
            raise UsageError(
                f"{fault} These can change: {', '.join(sorted(possible))}."
                + (own if ":" in self.settings.run.agent else "")
            )
        if self._is_replaced(name):
            raise UsageError(f"{name} has no effect, as `optimizers` has given that learning rate.")

    def _is_replaced(self, name: str) -> bool:
        replaced = self._parts.learner.replaced
        if name in _OF_A_SCHEDULE:  # of the only optimiser, or of IQL's actor
            one = "learning_rate" in self.settings.declared
            return bool(replaced) if one else "actor" in replaced
        return name.endswith("_lr") and any(role.endswith(name[:-3]) for role in replaced)
