"""From the evidence on a policy to "better", "worse" or "unclear", and the reasons."""

import dataclasses
import itertools
from typing import Any

from tfrl.datasets.streams import FEWEST_UNITS
from tfrl.eval.offline.estimate import IMPORTANCE, SIMULATOR, Estimate, number_within
from tfrl.eval.offline.evidence import Evidence
from tfrl.eval.offline.simulated_gain import MAX_UNSUPPORTED
from tfrl.eval.offline.simulator import GROUP_STEPS
from tfrl.eval.statistics import Interval
from tfrl.text import first_few

_MIN_STEPS = 30
_NOTABLY_UNSUPPORTED = 0.01
_RATIO_TOLERANCE = 0.1


def judge(
    evidence: Evidence,
    per_step: Interval,
    doubts: dict[str, str],
    warnings: list[str],
    details: dict[str, Any],
) -> Estimate:
    """Decides the verdict, and gathers the figures behind it.

    Args:
        evidence: What the estimators found.
        per_step: Its gain in a step.
        doubts: The caller's reasons to give no verdict, each a clause and its warning.
        warnings: Further warnings, which do not prevent a verdict.
        details: The caller's entries for `Estimate.details`.
    """
    gain, value, logged = evidence.gain, evidence.value, evidence.logged
    doubts = doubts | _doubts(evidence, details)
    if _NOTABLY_UNSUPPORTED < evidence.unsupported <= MAX_UNSUPPORTED:
        warnings = [_support_warning(evidence, details), *warnings]
    width = gain.high - gain.low
    share = gain.value / abs(logged.value) if logged.low * logged.high > 0 else 0
    shown = f" ({share:+.1%})" if abs(share) >= 5e-4 else ""
    figures = (
        f"its estimated gain is {number_within(gain.value, width)}{shown}, and with 95% confidence "
        f"between {number_within(gain.low, width)} and {number_within(gain.high, width)}"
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
        "doubts": list(doubts),
        "episodes": evidence.episodes,
        "units": evidence.units,
        "assumptions": _assumptions(evidence, details["memory"] is not None)
        + _of_simulator(evidence),
        "findings": dataclasses.asdict(evidence.findings),
        "simulator": evidence.simulated
        and dataclasses.asdict(evidence.simulated) | {"gain": list(evidence.simulated.gain)},
        "estimators": estimators,
        "extrapolated": evidence.extrapolated,
        "unsupported": evidence.unsupported,
        "effective_steps": evidence.effective_steps,
    }
    return Estimate(
        *value, *logged, *gain, verdict, sentence, [*doubts.values(), *warnings], details, *per_step
    )


def _assumptions(evidence: Evidence, is_stream: bool) -> list[str]:
    """Says what each test found, and what the estimate does about it."""
    found, plain = evidence.findings, evidence.plain
    has_power = evidence.units >= FEWEST_UNITS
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
    if (
        has_power
        and not is_stream
        and (evidence.units < evidence.episodes or found.unit_share >= 0.01)
    ):
        said.append(f"Units differ by {found.unit_share:.0%} of the rewards' unexplained variance.")
    if found.within:
        said.append(f"Actions are compared only within {' and within '.join(found.within)}.")
    if evidence.lately:
        said.append("The gain has changed with time, so it is that of the log's last quarter.")
    if plain and SIMULATOR not in evidence.gains:
        gain = number_within(plain.gain.value, plain.gain.high - plain.gain.low)
        said.append(f"With each row taken by itself, the gain would seem to be {gain}.")
    return said


def _of_simulator(evidence: Evidence) -> list[str]:
    """Says whether a learned simulator counts, and what it takes for granted."""
    if evidence.no_simulator:
        return [f"No learned simulator is used, as {evidence.no_simulator}."]
    if not (found := evidence.simulated):
        return []
    if found.fault:
        return [f"The learned simulator does not count, as {found.fault}."]
    said = [
        f"The learned simulator passed its check over up to {GROUP_STEPS} steps of rows that it "
        f"had not seen. It misses their rewards by {found.error:.0%} of a standard deviation"
        + (f", and it sees the last {found.history} steps." if found.history else ".")
    ]
    if found.given:
        said.append(
            f"Actions were not found to move {first_few(found.given, 10)}, so it takes those from "
            "the log. The interval allows for an effect on them that is too faint to be found."
        )
    return said


def _doubts(evidence: Evidence, details: dict[str, Any]) -> dict[str, str]:
    """Returns the reasons to give no verdict, each a clause and its warning."""
    gain, found = evidence.gain, evidence.findings
    doubts = {}
    if evidence.units < FEWEST_UNITS:
        kind = "units" if evidence.units < evidence.episodes else "episodes"
        kind = kind if details["memory"] is None else "blocks of time"
        doubts[f"there are too few {kind}"] = (
            f"The estimate rests on {evidence.units} {kind}, and a verdict needs {FEWEST_UNITS}. "
            "Give it a log of more, or hold out a larger share."
        )
    if found.carry_over:
        doubts["actions bear on later episodes"] = (
            "An action predicts the outcomes of later episodes, which a return leaves out. Read "
            "each unit as one episode: name the units with --episode_column, and leave out "
            "terminal flags and max_episode_steps."
        )
    plain = evidence.plain
    if details["fixed"] and len(details["fixed"]) == len(details["actions"]):
        doubts["the log's actions are a fixed function of its observations"] = (
            "The log never shows two actions in one state, so it cannot show what another would "
            f"gain. {_noise_advice(details)}"
        )
    elif found.within and plain and plain.unsupported <= MAX_UNSUPPORTED < evidence.unsupported:
        kinds = " or ".join(found.within)
        doubts[f"its effect cannot be told from the differences between {kinds}"] = (
            f"In {evidence.unsupported:.0%} of steps, the log hardly ever took the policy's action "
            f"in the same {kinds}. Try the actions side by side. If they were assigned at random, "
            "give their probabilities with --propensity_column."
        )
    elif evidence.unsupported > MAX_UNSUPPORTED:
        doubts["it often does what the log hardly ever did"] = _support_warning(evidence, details)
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
    least = max(abs(gain.value) / 2, 0.02 * abs(evidence.logged.value))
    if SIMULATOR not in evidence.gains and max(misfit.low, -misfit.high) > least:
        doubts["the fitted values miss the log's own return"] = (
            f"Fitted to the log's own actions, the values miss its real return by "
            f"{misfit.value:.3g}. The observations may lack something that the rewards depend on."
        )
    return doubts


def _support_warning(evidence: Evidence, details: dict[str, Any]) -> str:
    cure = _noise_advice(details) if details["noise"] else "Try those actions now and then."
    return (
        f"In {evidence.unsupported:.0%} of steps the policy takes an action that the log hardly "
        f"ever took in such a state, so its effect there is a guess. {cure} Or train a policy that "
        "stays nearer the log."
    )


def _noise_advice(details: dict[str, Any]) -> str:
    sizes = [f"{size:.2g} on {name}" for name, size in details["noise"].items()]
    return (
        "Log a trial in which each step adds fresh random noise to the practice, with a standard "
        f"deviation of about {first_few(sizes, 8)}."
    )
