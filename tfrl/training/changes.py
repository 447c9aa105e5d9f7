"""The settings in force in a live run, which can change after it has begun."""

import logging
from collections.abc import Mapping
from typing import Any

from tfrl.config.fields import parse_all
from tfrl.config.sections import INTERVALS
from tfrl.config.settings import Settings
from tfrl.errors import UsageError, did_you_mean
from tfrl.training.assembly import Assembly
from tfrl.training.review import Review, review_steps
from tfrl.training.state import Progress

# These do not affect learning, and a later command may give them anew, so no checkpoint has them.
_UNRECORDED = {"max_timesteps", "max_minutes", "stop_at_return", *INTERVALS}
_SCHEDULE_SETTINGS = {"learning_rate", "split_lr", "lr_schedule", "schedule_timesteps"}


class Changes:
    """A run is identified by its first settings, so later changes are kept in its checkpoints.

    Attributes:
        settings: The settings in force.
    """

    def __init__(self, settings: Settings, parts: Assembly, progress: Progress) -> None:
        """Makes the changes in `progress` again. That must come before restoring the weights."""
        self.settings, self._parts, self._progress = settings, parts, progress
        self._began, self._reviews = settings, review_steps(settings, parts)
        stored: dict[str, Any] = {}
        for change in *progress.changes, *progress.revisions:
            stored |= change["settings"]
        if stored:
            self.settings = settings.with_given(stored)
        if progress.revisions:
            parts.restart(self.settings, progress.revisions[-1]["step"], None)
        elif stored:
            parts.apply(self.settings, settings, set())

    def due_review(self) -> Review | None:
        """Returns a review of the experience, if one is due."""
        step, last = self._parts.loop.step, self._progress.reviewed
        is_due = any(last < each <= step for each in self._reviews)
        return Review(self._parts, self._began, self.settings) if is_due else None

    def follow(self, review: Review) -> None:
        """Puts a review's findings in force."""
        step = self._progress.reviewed = self._parts.loop.step
        if review.revision:
            self.settings = self.settings.with_given(review.revision.defaults)
            self._progress.revisions.append({"step": step, "settings": review.revision.defaults})
        review.carry_out(self.settings)

    def make(self, given: Mapping[str, Any]) -> bool:
        """Puts settings in force. Returns whether a checkpoint has to record that."""
        for name in given:
            self._check_can_change(name)
        values = parse_all(self.settings.declared, given)
        old, restarted = self.settings, self.settings.agent_class.logarithms
        # A learned value, such as a temperature, starts anew even if its setting is unchanged.
        recorded = {
            name: value
            for name, value in values.items()
            if name not in _UNRECORDED and (value != old.values[name] or name in restarted)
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
            self._progress.changes.append({"step": self._parts.loop.step, "settings": recorded})
        self.settings = new
        return bool(recorded)

    def is_due(self, interval_name: str, since: int) -> bool:
        """Whether the loop has passed a multiple of that interval after the step `since`."""
        interval = self.settings.values[interval_name]
        return interval > 0 and self._parts.loop.step // interval > since // interval

    def next_due_step(self, end: int) -> int:
        """Returns how far the loop may advance, up to `end`, before anything is due."""
        step = self._parts.loop.step
        intervals = [*map(self.settings.values.get, INTERVALS), self._schedule_end()]
        reviews = [each for each in self._reviews if each > step]
        return min([end, *reviews, *((step // each + 1) * each for each in intervals if each)])

    def extend_ended_schedule(self) -> str | None:
        """Lengthens a learning-rate schedule that has reached 0, and returns a note if it did."""
        length, step = self._schedule_end(), self._parts.loop.step
        if not (length and step >= length and self._progress.extends_schedule):
            return None
        planned = self.settings.run.max_timesteps
        longer = planned if planned > step else 2 * step
        self.make({"schedule_timesteps": longer})
        return f"Training goes on past its learning-rate schedule, which grows to {longer:,} steps."

    def check_schedule(self, end: int) -> None:
        """Warns or refuses if training up to `end` outlasts a schedule that cannot be extended."""
        length = self._schedule_end()
        if not length or end <= length:
            return
        cause = f"The learning rate is 0 from step {length:,} on, where schedule_timesteps ends."
        if not self._progress.extends_schedule:
            logging.getLogger(__name__).warning(
                f"{cause} In Python, trainer.change(schedule_timesteps={end}) makes it longer."
            )
        elif self.settings.values.get("num_workers", 1) > 1:
            raise UsageError(
                f"{cause} Workers cannot lengthen it, so begin another run with "
                f"--schedule_timesteps={end}. --init_from gives that the weights of this one."
            )

    def _schedule_end(self) -> int | None:
        """Returns the step at which the learning rate has fallen to 0, if it falls."""
        values = self.settings.values
        falls = values.get("lr_schedule") != "constant" and not self._is_replaced("lr_schedule")
        return values.get("schedule_timesteps") if falls else None

    def _check_can_change(self, name: str) -> None:
        declared = self.settings.declared
        possible = [n for n in declared if declared[n].changeable or n in _UNRECORDED]
        if name not in possible:
            message = f"{name} cannot change in mid-run."
            if name not in declared:
                message = f"This run has no setting {name}.{did_you_mean(name, possible)}"
            message += f" These can change: {', '.join(sorted(possible))}."
            if ":" in self.settings.run.agent:
                message += " Your agent can declare more, with option(..., changeable=True)."
            raise UsageError(message)
        if self._is_replaced(name):
            raise UsageError(f"{name} has no effect, as `optimizers` has given that learning rate.")

    def _is_replaced(self, name: str) -> bool:
        """Whether a custom optimiser has taken the place of the one that this setting governs."""
        replaced = self._parts.learner.replaced
        if name in _SCHEDULE_SETTINGS:  # which govern an agent's only optimiser, or IQL's actor's
            has_one_optimizer = "learning_rate" in self.settings.declared
            return bool(replaced) if has_one_optimizer else "actor" in replaced
        return name.endswith("_lr") and any(role.endswith(name[:-3]) for role in replaced)
