"""The result of `tfrl.estimate`, and its wording."""

import dataclasses
import math
import textwrap
from typing import Any, Literal

FITTED_Q, DOUBLY_ROBUST = "fitted Q evaluation", "doubly robust"
IMPORTANCE, SIMULATOR = "weighted importance sampling", "a learned simulator"
_NOTABLY_EXTRAPOLATED = 0.05


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    """What a log says of a policy. Returns are discounted, and all intervals are at 95%.

    Attributes:
        value: The policy's mean return from the log's first states, between `low` and `high`.
        logged: The log's mean return, between `logged_low` and `logged_high`.
        gain: The policy's return less the log's, between `gain_low` and `gain_high`.
        verdict: Whether the policy is better or worse than the logged practice, or unclear.
        sentence: The verdict in plain words.
        warnings: What speaks against the estimate, and what is suspect in the data.
        details: As JSON values: each estimator, the support, the tests of the assumptions, and
            where the policy differs.
        gain_per_step: The gain as a reward for each step, between `gain_per_step_low` and
            `gain_per_step_high`. An estimate that an earlier release stored has None.
    """

    value: float
    low: float
    high: float
    logged: float
    logged_low: float
    logged_high: float
    gain: float
    gain_low: float
    gain_high: float
    verdict: Literal["better", "worse", "unclear"]
    sentence: str
    warnings: list[str]
    details: dict[str, Any]
    gain_per_step: float | None = None
    gain_per_step_low: float | None = None
    gain_per_step_high: float | None = None

    def __repr__(self) -> str:
        details, show = self.details, self.number
        rows: list[Any] = [
            ("the policy", self.value, self.low, self.high),
            ("the log's own", self.logged, self.logged_low, self.logged_high),
            ("gain", self.gain, self.gain_low, self.gain_high),
            *((f"  by {name}", *each["gain"]) for name, each in details["estimators"].items()),
        ]
        lines = [textwrap.fill(x, 100) for x in [self.sentence, *self.consequences()]]
        lines += ["", f"{self.basis()}:"]
        lines += [f"  {name:34}{show(x):>10}   {show(a)} to {show(b)}" for name, x, a, b in rows]
        notes, actions = self.assumptions() + self.notes(), details["actions"]
        for who in ("policy", "log"):
            if details["propensities"]:
                usual = sorted(actions, key=lambda each: -each[who])[:8]
                spread = [f"{each['name']} {each[who]:.0%}" for each in usual if each[who]]
            else:
                spread = [
                    f"{x['name']} {x[who]:.4g} +- {x[f'{who}_std']:.3g}"
                    if "log_std" in x
                    else f"{x['name']} {x[who]:.0%}"
                    for x in actions[:8]
                ]
            notes.append(f"Actions of the {who}: {', '.join(spread)}.")
        lines += ["", *(textwrap.fill(note, 100) for note in notes)]
        indent: dict[str, Any] = {"initial_indent": "- ", "subsequent_indent": "  "}
        lines += ["", "Warnings:"] if self.warnings else []
        return "\n".join(lines + [textwrap.fill(each, 100, **indent) for each in self.warnings])

    def number(self, value: float) -> str:
        """Formats a value with the digits that the gain's interval leaves meaningful."""
        return number_within(value, self.gain_high - self.gain_low)

    def basis(self) -> str:
        """Returns a heading that says what the figures are and which episodes they rest on."""
        details = self.details
        units = details.get("units", details["episodes"])  # which an older estimate lacks
        kind = "held-out episodes" if details["held_out"] else "episodes"
        if details.get("memory") is not None:
            kind = "held-out blocks of time" if details["held_out"] else "blocks of time"
            basis = f"{units:,} {kind}"
        else:
            basis = f"{details['episodes']:,} {kind}"
            basis += f" of {units:,} units" if units < details["episodes"] else ""
        return f"Return at discount {details['discount']:g} on {basis}, with 95% intervals"

    def consequences(self) -> list[str]:
        """Returns sentences on the gain in a step and, if that is unclear, on a trial."""
        gain, low, high = self.gain_per_step, self.gain_per_step_low, self.gain_per_step_high
        if gain is None or low is None or high is None:
            return []
        figures = [number_within(each, high - low) for each in (gain, low, high)]
        said = ["In the reward's own units, the gain is {} a step ({} to {}).".format(*figures)]
        said = [] if self.details["doubts"] else said
        if self.verdict == "unclear" and (trial := self.details["trial"]):
            turns = f"{trial['turns']:,} units for {trial['turn_steps']:,} steps each"
            if trial["by_time"]:
                turns = f"{trial['turns']:,} turns of {trial['turn_steps']:,} steps"
            said.append(
                f"A live trial of {trial['turns'] * trial['turn_steps']:,} steps would most likely "
                f"show a gain or loss of {trial['gain']:.2g} a step: take {turns}, and give a "
                "random half of them to the policy."
            )
        return said

    def assumptions(self) -> list[str]:
        """Returns sentences on the tests of the assumptions. An older estimate has none."""
        return self.details.get("assumptions", [])

    def notes(self) -> list[str]:
        """Returns sentences on the support and the propensities."""
        details = self.details
        notes = [
            f"In {details['unsupported']:.1%} of steps the policy leaves what the log supports.",
        ]
        if details.get("memory") is not None:
            notes.append("With so few units, the estimate speaks only of those in the log.")
        if (
            details["extrapolated"] > _NOTABLY_EXTRAPOLATED
            and SIMULATOR not in details["estimators"]
        ):
            notes.append(
                f"{details['extrapolated']:.0%} of the estimate's weight is extrapolation beyond "
                "what the log often saw, and the intervals are wider for it."
            )
        if details["propensities"]:
            notes.append(
                f"Propensities are {details['propensities']}. The effective sample size is "
                f"{details['effective_steps']:,.0f} of {details['steps']:,} steps."
            )
        if sampled := details["estimators"].get(IMPORTANCE):
            rest = f" at step {sampled['steps']}, and takes the rest from fitted values"
            notes.append(
                "Importance sampling has an effective sample size of "
                f"{sampled['effective_episodes']:,.0f} episodes{'' if sampled['whole'] else rest}."
            )
        return notes


def number_within(value: float, width: float) -> str:
    """Formats a value with the digits that an interval of that width leaves meaningful."""
    width = width or abs(value) / 100 or 1
    digits = 1 - math.floor(math.log10(width))
    return f"{value:.3g}" if digits > 6 else f"{value:,.{max(digits, 0)}f}"
