"""From the evidence on a policy to "better", "worse" or "unclear", and the reasons."""

import dataclasses
import itertools
import math
import textwrap
from typing import Any, Literal

from tfrl.eval.offline.evidence import IMPORTANCE, Evidence

_MIN_UNITS, _MIN_STEPS = 20, 30
_MAX_UNSUPPORTED, _NOTABLY_UNSUPPORTED = 0.05, 0.01
_NOTABLY_EXTRAPOLATED = 0.05
_RATIO_TOLERANCE = 0.1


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

    def __repr__(self) -> str:
        details, show = self.details, self.number
        rows: list[Any] = [
            ("the policy", self.value, self.low, self.high),
            ("the log's own", self.logged, self.logged_low, self.logged_high),
            ("gain", self.gain, self.gain_low, self.gain_high),
            *((f"  by {name}", *each["gain"]) for name, each in details["estimators"].items()),
        ]
        lines = [textwrap.fill(self.sentence, 100), "", f"{self.basis()}:"]
        lines += [f"  {name:34}{show(x):>10}   {show(a)} to {show(b)}" for name, x, a, b in rows]
        notes, actions = self.assumptions() + self.notes(), details["actions"]
        for who in ("policy", "log"):
            if details["propensities"]:
                usual = sorted(actions, key=lambda each: -each[who])[:8]
                spread = [f"{each['name']} {each[who]:.0%}" for each in usual if each[who]]
            else:
                spread = [f"{x['name']} {x[who]:.3g} +- {x[f'{who}_std']:.2g}" for x in actions[:8]]
            notes.append(f"Actions of the {who}: {', '.join(spread)}.")
        lines += ["", *(textwrap.fill(note, 100) for note in notes)]
        indent: dict[str, Any] = {"initial_indent": "- ", "subsequent_indent": "  "}
        lines += ["", "Warnings:"] if self.warnings else []
        return "\n".join(lines + [textwrap.fill(each, 100, **indent) for each in self.warnings])

    def number(self, value: float) -> str:
        """Formats a value with the digits that the gain's interval leaves meaningful."""
        return _number(value, self.gain_high - self.gain_low)

    def basis(self) -> str:
        """Returns a heading that says what the figures are and which episodes they rest on."""
        details = self.details
        units = details.get("units", details["episodes"])  # which an older estimate lacks
        kind = "held-out episodes" if details["held_out"] else "episodes"
        basis = f"{details['episodes']:,} {kind}"
        basis += f" of {units:,} units" if units < details["episodes"] else ""
        return f"Return at discount {details['discount']:g} on {basis}, with 95% intervals"

    def assumptions(self) -> list[str]:
        """Returns sentences on the tests of the assumptions. An older estimate has none."""
        return self.details.get("assumptions", [])

    def notes(self) -> list[str]:
        """Returns sentences on the support and the propensities."""
        details = self.details
        notes = [
            f"In {details['unsupported']:.1%} of steps the policy leaves what the log supports.",
        ]
        if details["extrapolated"] > _NOTABLY_EXTRAPOLATED:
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


def judge(
    evidence: Evidence, doubts: dict[str, str], warnings: list[str], details: dict[str, Any]
) -> Estimate:
    """Decides the verdict, and gathers the figures behind it.

    Args:
        evidence: What the estimators found.
        doubts: The caller's reasons to give no verdict, each a clause and its warning.
        warnings: Further warnings, which do not prevent a verdict.
        details: The caller's entries for `Estimate.details`.
    """
    gain, value, logged = evidence.gain, evidence.value, evidence.logged
    doubts = doubts | _doubts(evidence)
    if _NOTABLY_UNSUPPORTED < evidence.unsupported <= _MAX_UNSUPPORTED:
        warnings = [_support_warning(evidence), *warnings]
    width = gain.high - gain.low
    share = f" ({gain.value / abs(logged.value):+.1%})" if logged.low * logged.high > 0 else ""
    figures = (
        f"its estimated gain is {_number(gain.value, width)}{share}, and with 95% confidence "
        f"between {_number(gain.low, width)} and {_number(gain.high, width)}"
    )
    verdict: Any = "unclear"
    # Below this, a difference between two fits may be only their rounding.
    least = max(
        1e-6 * abs(logged.value), 1e-6 * abs(value.value), 1e-4 * (logged.high - logged.low)
    )
    if doubts:
        sentence = f"It is unclear whether the policy is better, as {' and '.join(doubts)}."
    elif gain.low > least or gain.high < -least:
        verdict = "better" if gain.low > 0 else "worse"
        sentence = f"The policy is {verdict} than the logged practice: {figures}."
    else:
        sentence = (
            f"It is unclear whether the policy is better than the logged practice: {figures}."
        )
    estimators: dict[str, dict[str, Any]] = {
        name: {"value": list(evidence.values[name]), "gain": list(each)}
        for name, each in evidence.gains.items()
    }
    if sampled := evidence.sampled:
        followed = {"steps": sampled.steps, "whole": sampled.whole}
        estimators[IMPORTANCE] |= followed | {"effective_episodes": sampled.effective_size}
    details = details | {
        "episodes": evidence.episodes,
        "units": evidence.units,
        "assumptions": _assumptions(evidence),
        "findings": dataclasses.asdict(evidence.findings),
        "estimators": estimators,
        "extrapolated": evidence.extrapolated,
        "unsupported": evidence.unsupported,
        "effective_steps": evidence.effective_steps,
    }
    return Estimate(
        *value, *logged, *gain, verdict, sentence, [*doubts.values(), *warnings], details
    )


def _assumptions(evidence: Evidence) -> list[str]:
    """Says what each test found, and what the estimate does about it."""
    found, plain = evidence.findings, evidence.plain
    has_power = evidence.units >= _MIN_UNITS
    said = []
    if found.memory:
        said.append(
            "Earlier steps predict what the row does not, so the estimate takes in the last "
            f"{found.memory}."
        )
    elif found.searched and has_power:
        said.append(f"No hidden effect of an action was found, up to {found.searched} steps later.")
    if found.drift or has_power:
        said.append("Outcomes drift with time." if found.drift else "No drift with time was found.")
    if has_power and (evidence.units < evidence.episodes or found.unit_share >= 0.01):
        said.append(f"Units differ by {found.unit_share:.0%} of the rewards' unexplained variance.")
    if found.within:
        said.append(f"Actions are compared only within {' and within '.join(found.within)}.")
    if evidence.lately:
        said.append("The gain has changed with time, so it is that of the log's last quarter.")
    if plain:
        gain = _number(plain.gain.value, plain.gain.high - plain.gain.low)
        said.append(f"With each row taken by itself, the gain would seem to be {gain}.")
    return said


def _doubts(evidence: Evidence) -> dict[str, str]:
    """Returns the reasons to give no verdict, each a clause and its warning."""
    gain, found = evidence.gain, evidence.findings
    doubts = {}
    if evidence.units < _MIN_UNITS:
        kind = "units" if evidence.units < evidence.episodes else "episodes"
        doubts[f"there are too few {kind}"] = (
            f"The estimate rests on {evidence.units} {kind}, and a verdict needs {_MIN_UNITS}. "
            "Give it a log of more, or hold out a larger share."
        )
    if found.carry_over:
        doubts["actions bear on later episodes"] = (
            "An action predicts the outcomes of later episodes, which a return leaves out. Read "
            "each unit as one episode: name the units with --episode_column, and leave out "
            "terminal flags and max_episode_steps."
        )
    plain = evidence.plain
    if found.within and plain and plain.unsupported <= _MAX_UNSUPPORTED < evidence.unsupported:
        kinds = " or ".join(found.within)
        doubts[f"its effect cannot be told from the differences between {kinds}"] = (
            f"In {evidence.unsupported:.0%} of steps, the log hardly ever took the policy's action "
            f"in the same {kinds}. Try the actions side by side. If they were assigned at random, "
            "give their probabilities with --propensity_column."
        )
    elif evidence.unsupported > _MAX_UNSUPPORTED:
        doubts["it often does what the log hardly ever did"] = _support_warning(evidence)
    if evidence.effective_steps is not None and evidence.effective_steps < _MIN_STEPS:
        doubts["too few logged steps agree with it"] = (
            f"The steps in which the log did what the policy does are worth only "
            f"{evidence.effective_steps:.0f}, and a verdict needs {_MIN_STEPS}."
        )
    ratio = evidence.ratio
    if ratio and (ratio.low > 1 + _RATIO_TOLERANCE or ratio.high < 1 - _RATIO_TOLERANCE):
        doubts["the propensities do not add up"] = (
            f"The importance ratios have a mean of {ratio.value:.2f}, where 1 is expected. Either "
            "the propensity is not the probability of the logged action, or the policy takes "
            "actions that had none."
        )
    for (one, ours), (other, theirs) in itertools.permutations(evidence.gains.items(), 2):
        if ours.low > theirs.high + 1e-6 * abs(evidence.logged.value):
            doubts["the estimators disagree"] = (
                f"The estimators disagree: the gain is {ours.value:.3g} by {one}, and "
                f"{theirs.value:.3g} by {other}."
            )
    misfit = evidence.misfit
    if max(misfit.low, -misfit.high) > max(abs(gain.value) / 2, 0.02 * abs(evidence.logged.value)):
        doubts["the fitted values miss the log's own return"] = (
            f"Fitted to the log's own actions, the values miss its real return by "
            f"{misfit.value:.3g}. The observations may lack something that the rewards depend on."
        )
    return doubts


def _support_warning(evidence: Evidence) -> str:
    return (
        f"In {evidence.unsupported:.0%} of steps the policy takes an action that the log hardly "
        "ever took in such a state, so its effect there is a guess. Try those actions now and "
        "then, or train a policy that stays nearer the log."
    )


def _number(value: float, width: float) -> str:
    width = width or abs(value) / 100 or 1
    digits = 1 - math.floor(math.log10(width))
    return f"{value:.3g}" if digits > 6 else f"{value:,.{max(digits, 0)}f}"
