"""Estimating a policy's return from a data set, without a simulator."""

import dataclasses
import json
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from tfrl.agents.configs import AgentConfig
from tfrl.commands.policy_flags import EstimateConfig, ScoringConfig
from tfrl.config.fields import declared_settings, parse_all, section
from tfrl.datasets.dataset import LAYOUT_SETTINGS, Dataset
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.holdout import fingerprints, shares_rows, split_episodes
from tfrl.datasets.inspection import suspicions
from tfrl.datasets.sources import DataSource, ReadingConfig, read_dataset
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.eval.baselines import baseline_names, logged_rule
from tfrl.eval.episodes import EvalConfig
from tfrl.eval.offline.evidence import weigh_evidence
from tfrl.eval.offline.intervals import Interval
from tfrl.eval.offline.logged_steps import Choose, read_log, with_policy
from tfrl.eval.offline.practice import action_names, compare_practice, constant_action
from tfrl.eval.offline.verdict import Estimate, judge
from tfrl.files import FORMAT_VERSION, check_version, replacing
from tfrl.policies.graph import PolicyGraph
from tfrl.policies.policy import Policy, load_policy
from tfrl.policies.saving import kept_steps
from tfrl.runs.folder import stored_settings
from tfrl.runs.summary import ESTIMATE_FILE, check_column_order, learned_from, read_summary
from tfrl.wrappers.pipeline import Pipeline

_SAME_EPISODES = "the policy was chosen on these same episodes"


def estimate(
    policy: str | os.PathLike[str] | Policy | Callable[[Any], Any],
    dataset: DataSource,
    *,
    seed: int = 0,
    discount: float | None = None,
    **settings: Any,
) -> Estimate:
    """Estimates from a log whether a policy is better than what was done in it.

    Args:
        policy: A run's folder, for its default policy; a `Policy`; or a rule. A rule gets a
            table's row as a dict by column name, or else the observation, and gives the log's own
            action.
        dataset: Anything that `load_dataset` takes. If it is a run's own data, and that run had
            `holdout_share`, only the units that were held out are used.
        seed: Decides the random part of the features in which values are fitted.
        discount: By default the run's, and for a rule 0.99.
        **settings: As for `load_dataset`. A run's own hold unless others are given.

    Returns:
        The values, the gain and the verdict. Printing it shows all. A run's folder keeps it too,
        for `report`.
    """
    given = parse_all(declared_settings(ReadingConfig), settings)
    given |= parse_all(
        declared_settings(EstimateConfig) | declared_settings(ScoringConfig),
        {"discount": discount, "seed": seed},
    )
    if isinstance(policy, str | os.PathLike):
        judged = _Log(load_policy(policy), dataset, given)
        return judged.keep(judged.of_policy())
    if isinstance(policy, Policy):
        return _Log(policy, dataset, given).of_policy()
    if not callable(policy):
        raise UsageError(f"Give a run's folder, a Policy or a function, not {policy!r}.")
    return _Log(None, dataset, given).of_rule(policy)


def estimate_policies(given: Mapping[str, Any]) -> dict[str, Any]:
    """What `evaluate --dataset --json` prints. It takes that command's flags."""
    choice, config = section(ScoringConfig, given), section(EstimateConfig, given)
    rules = baseline_names(EvalConfig(baselines=choice.baselines or ""))
    policy = None
    if choice.run_dir or not rules:
        policy = load_policy(choice.directory, best=choice.best, step=choice.step)
    log = _Log(policy, given["dataset"], given)
    result: dict[str, Any] = {"method": "fitted Q evaluation", "discount": log.discount}
    baselines = {name: dataclasses.asdict(log.of_rule(name)) for name in rules}
    if policy:
        found, steps = log.of_policy(), []
        if not choice.best and choice.step is None:
            steps = _spread_out(
                sorted({*kept_steps(choice.directory), policy.step}), config.max_policies
            )
        values = {policy.step: Interval(found.value, found.low, found.high)}
        for step in tqdm(
            sorted({*steps} - {policy.step}), unit="policy", disable=None, leave=False
        ):
            values[step] = log.value_of(load_policy(choice.directory, step=step))
        ranked = sorted(values.items(), key=lambda each: -each[1].value)
        result["policies"] = [
            {"step": step, "estimated_return": value, "low": low, "high": high}
            for step, (value, low, high) in ranked
        ]
        result |= dataclasses.asdict(log.keep(found, ranked=len(ranked) > 1))
    return result | {"baselines": baselines}


class _Log:
    """A data set, read as a policy's run read its own."""

    def __init__(self, policy: Policy | None, source: DataSource, given: Mapping[str, Any]) -> None:
        self._policy, origin = policy, policy.origin if policy else None
        self._run_dir = origin.directory if origin else None
        stored, self._facts = (origin.settings, origin.dataset) if origin else ({}, None)
        if self._run_dir and not stored:
            stored = stored_settings(self._run_dir)
            self._facts = (read_summary(self._run_dir) or {}).get("dataset")
        self._name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        self._seed = section(ScoringConfig, given).seed or 0
        dataset = _read_like(policy, stored, self._facts or {}, source, given)
        self._bounded = bool(
            dataset.action_space_declared or stored.get("action_low") or stored.get("env_name")
        )
        if self._run_dir:
            check_column_order(dataset, self._run_dir)
        if policy:
            self._pipeline, dataset = policy.pipeline, fit_dataset(dataset, policy.pipeline)
        else:
            self._pipeline = Pipeline(
                dataset.observation_space, dataset.action_space, table=dataset.table
            )
        self._warnings = suspicions(dataset)
        self._is_own = bool(self._facts and self._facts["digest"] == dataset.digest())
        self._held_out = self._is_own and bool(stored.get("holdout_share"))
        self._dataset = dataset
        if self._held_out:
            version = declared_settings(ReadingConfig)["reading_version"].in_run(stored)
            self._dataset = split_episodes(dataset, stored["holdout_share"], version)[1]
        self._steps = read_log(self._dataset, self._pipeline, self._seed)
        chosen = section(EstimateConfig, given).discount
        self.discount: float = (
            stored.get("discount", AgentConfig().discount) if chosen is None else chosen
        )
        if self.discount == 1 and not dataset.terminals.any():
            self.discount = 1 - 1 / int(self._steps.lengths.max())
            self._warnings.append(
                "No episode is terminal, so a return without a discount would have no end. The "
                f"discount is {self.discount:.4g}, whose horizon is the longest episode."
            )

    def of_policy(self) -> Estimate:
        assert self._policy
        return self._estimate(_chooser(self._policy.graph), self._doubts(), self._policy.step)

    def of_rule(self, rule: Any) -> Estimate:
        masked = self._dataset.action_masks is not None
        return self._estimate(
            logged_rule(rule, self._pipeline, masked, self._bounded, self._seed), {}, None
        )

    def value_of(self, policy: Policy) -> Interval:
        steps = with_policy(self._steps, _chooser(policy.graph), self._dataset, self._pipeline)
        evidence = weigh_evidence(steps, self._dataset.propensities, self.discount, self._seed)
        return next(iter(evidence.values.values()))

    def keep(self, found: Estimate, ranked: bool = False) -> Estimate:
        """Writes it into the run's folder, with the data on which policies have been compared."""
        assert self._run_dir
        ranked_on = self._ranked_on()
        ranked_on += (
            [x for x in fingerprints(self._dataset) if x not in ranked_on] if ranked else []
        )
        kept = {"format_version": FORMAT_VERSION, "estimate": dataclasses.asdict(found)}
        try:
            with replacing(self._run_dir / ESTIMATE_FILE, f".estimate-{os.getpid()}") as file:
                file.write(json.dumps(kept | {"ranked_on": ranked_on}, indent=1).encode())
        except OSError as error:
            logging.getLogger(__name__).warning(
                f"Cannot write to {self._run_dir} ({error.strerror}), so `report` will lack it."
            )
        return found

    def _estimate(self, choose: Choose, doubts: dict[str, str], step: int | None) -> Estimate:
        dataset, pipeline = self._dataset, self._pipeline
        steps = with_policy(self._steps, choose, dataset, pipeline)
        evidence = weigh_evidence(steps, dataset.propensities, self.discount, self._seed)
        warnings = [constant_action(steps.chosen, steps.action, action_names(dataset, pipeline))]
        source = "estimated" if dataset.propensities is None else "logged"
        if steps.options and dataset.propensities is None:
            warnings.append(
                "The log has no propensities, so they were estimated from the observations. That "
                "is right only if these hold all that the logged choices depended on. If the "
                "probabilities were logged, give --propensity_column."
            )
        weighted = dataset.propensities is not None and dataset.terminals.all()
        if steps.projected and not weighted:
            doubts = doubts | {
                "the observations are too wide": "The estimate sees only a random projection of "
                "the observations, which may lose what the logged choices went by. Name fewer "
                "with --observation_columns."
            }
        if step is not None and self._facts and not (self._is_own or "fingerprints" in self._facts):
            warnings.append(
                "This run is from an earlier release, so nothing shows whether it trained on some "
                "of these episodes. If it did, the estimate flatters it."
            )
        details = {"dataset": self._name, "step": step, "discount": self.discount}
        details |= {"steps": len(dataset), "held_out": self._held_out}
        details |= {"propensities": source if steps.options else None}
        details |= compare_practice(steps, dataset, pipeline)
        return judge(evidence, doubts, [*filter(None, warnings), *self._warnings], details)

    def _doubts(self) -> dict[str, str]:
        facts = self._facts or {}
        seen = facts.get("inherited", []) if self._held_out else learned_from(facts)
        if (self._is_own and not self._held_out) or shares_rows(self._dataset, seen):
            return {
                _SAME_EPISODES: "The policy was trained on episodes of this log, which flatters "
                "it. Train anew with --holdout_share=0.3 and estimate on the same file, or give a "
                "log that training never saw."
            }
        picked = self._policy and self._policy.origin.picked
        if picked and shares_rows(self._dataset, self._ranked_on()):
            return {
                _SAME_EPISODES: "The run's policies were ranked on episodes of this log, and the "
                "winner of a ranking is partly lucky. Estimate it on other episodes, or take the "
                "run's default policy."
            }
        return {}

    def _ranked_on(self) -> list[dict[str, Any]]:
        if not self._run_dir:
            return []
        try:
            kept = json.loads((path := self._run_dir / ESTIMATE_FILE).read_bytes())
        except (OSError, ValueError):
            return []
        check_version(kept["format_version"], path)
        return kept["ranked_on"]


def _read_like(
    policy: Policy | None,
    stored: Mapping[str, Any],
    facts: Mapping[str, Any],
    source: DataSource,
    given: Mapping[str, Any],
) -> Dataset:
    """The run's names for columns and its time limit hold here too, unless others are given."""
    layout = {name: stored[name] for name in LAYOUT_SETTINGS if name in stored}
    own = {name: value for name, value in given.items() if name != "dataset"}
    reading = section(ReadingConfig, own if isinstance(source, Dataset) else layout | own)
    limit = reading.max_episode_steps or section(EnvConfig, stored).max_episode_steps
    limit = limit or facts.get("task", {}).get("max_episode_steps")
    return read_dataset(source, reading, limit, policy.pipeline if policy else None)


def _chooser(graph: PolicyGraph) -> Choose:
    if graph.remembers:
        raise UsageError("A log cannot show the value of a policy that has a memory.")

    def choose(observation: np.ndarray) -> np.ndarray:
        state = np.zeros((len(observation), graph.state_size), np.float32)
        return graph.act(observation.astype(np.float32), state)[0].numpy()

    return choose


def _spread_out(steps: list[int], count: int) -> list[int]:
    """At most `count` of the steps, the last among them."""
    places = np.linspace(len(steps) - 1, 0, min(count, len(steps))).round().astype(int)
    return [steps[place] for place in places]
