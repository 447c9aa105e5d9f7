"""`tfrl.estimate`: estimating a saved policy or a rule from a log, without a simulator."""

import dataclasses
import json
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.agents.configs import AgentConfig
from tfrl.config.fields import declared_settings, option, parse_all, section
from tfrl.datasets.action_spaces import with_switches
from tfrl.datasets.dataset import LAYOUT_SETTINGS, Dataset, episode_lengths
from tfrl.datasets.encoding import fit_dataset
from tfrl.datasets.holdout import fingerprints, shares_rows, split_episodes
from tfrl.datasets.inspection import suspicions
from tfrl.datasets.sources import DataSource, ReadingConfig, read_dataset
from tfrl.datasets.streams import is_stream
from tfrl.envs.factory import EnvConfig
from tfrl.errors import UsageError
from tfrl.eval.baselines import logged_rule
from tfrl.eval.offline.estimate import Estimate
from tfrl.eval.offline.estimator import Estimator
from tfrl.eval.offline.logged_steps import Choose
from tfrl.eval.statistics import Interval
from tfrl.files import FORMAT_VERSION, check_version, replacing
from tfrl.policies.graph import PolicyGraph
from tfrl.policies.policy import Policy, load_policy
from tfrl.runs.folder import learned_settings
from tfrl.runs.summary import ESTIMATE_FILE, check_column_order, learned_from, read_summary
from tfrl.wrappers.action_columns import action_labels
from tfrl.wrappers.pipeline import Pipeline

_SAME_EPISODES = "the policy was chosen on these same episodes"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Arguments:
    seed: int | None = option(None, "The seed of the random features.", at_least=0)
    discount: float | None = option(None, "The discount of returns.", at_least=0, at_most=1)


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
        discount: The discount of the returns. By default it is the run's, and for a rule 0.99.
        **settings: Any setting of `load_dataset`. The run's hold unless others are given.

    Returns:
        The values, the gain and the verdict. Printing it shows all. A run's folder keeps it too,
        for `report`.
    """
    given = parse_all(declared_settings(ReadingConfig), settings)
    given |= parse_all(declared_settings(_Arguments), {"discount": discount, "seed": seed})
    if isinstance(policy, str | os.PathLike):
        estimation = Estimation(load_policy(policy), dataset, given)
        found = estimation.of_policy()
        estimation.save(found)
        return found
    if isinstance(policy, Policy):
        return Estimation(policy, dataset, given).of_policy()
    if not callable(policy):
        raise UsageError(f"Give a run's folder, a Policy or a function, not {policy!r}.")
    return Estimation(None, dataset, given).of_rule(policy)


class Estimation:
    """Reads a log as a policy's run read its data, and knows which episodes that run has seen.

    Attributes:
        estimator: Holds the episodes that estimates rest on: the held-out ones, if there are any.
    """

    def __init__(self, policy: Policy | None, source: DataSource, given: Mapping[str, Any]) -> None:
        """Reads the log. `given` has the settings that the user gave, with seed and discount."""
        self._policy = policy
        self._run_dir = policy.origin.directory if policy else None
        self._name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        self._seed = given.get("seed") or 0
        stored, self._facts = _settings_and_data_of(policy)

        dataset = _read_like(policy, stored, self._facts, source, given)
        self._bounded = bool(
            (dataset.action_space_declared and not action_labels(dataset.action_space))
            or given.get("action_low")
            or stored.get("action_low")
            or stored.get("env_name")
        )
        if self._run_dir:
            check_column_order(dataset, self._run_dir)
        if policy:
            pipeline = policy.pipeline
            dataset = fit_dataset(dataset, pipeline)
        else:
            dataset = (
                dataset if dataset.action_space_declared else with_switches(dataset, stages=False)
            )
            pipeline = Pipeline(
                dataset.observation_space, dataset.action_space, table=dataset.table
            )
        self._warnings = suspicions(dataset)
        endless, by_time = not dataset.terminals.any(), is_stream(dataset)

        self._is_training_data = bool(self._facts) and self._facts["digest"] == dataset.digest()
        self._held_out = self._is_training_data and bool(stored.get("holdout_share"))
        if self._held_out:
            version = declared_settings(ReadingConfig)["reading_version"].in_run(stored)
            _, dataset = split_episodes(dataset, stored["holdout_share"], version)

        discounts = given.get("discount"), stored.get("discount"), AgentConfig().discount
        discount = next(each for each in discounts if each is not None)
        if discount == 1 and endless:
            discount = 1 - 1 / int(episode_lengths(dataset.ends).max())
            self._warnings.append(
                "No episode is terminal, so a return without a discount would have no end. The "
                f"discount is {discount:.4g}, whose horizon is the longest episode."
            )
        self.estimator = Estimator(dataset, pipeline, discount, self._seed, by_time)

    def of_policy(self) -> Estimate:
        """Estimates the policy that the log was read for."""
        assert self._policy
        warnings = self._warnings
        if self._facts and not (self._is_training_data or "fingerprints" in self._facts):
            warnings = [
                "This run is from an earlier release, so nothing shows whether it trained on some "
                "of these episodes. If it did, the estimate flatters it.",
                *warnings,
            ]
        choose, details = _chooser(self._policy.graph), self._details(self._policy.step)
        return self.estimator.estimate(choose, self._doubts(), warnings, details)

    def of_rule(self, rule: Any) -> Estimate:
        """Estimates a rule, which is a function or the name of a baseline."""
        masked = self.estimator.dataset.action_masks is not None
        choose = logged_rule(rule, self.estimator.pipeline, masked, self._bounded, self._seed)
        return self.estimator.estimate(choose, {}, self._warnings, self._details(None))

    def value_of(self, policy: Policy) -> Interval:
        """Returns the estimated return of another policy of the same run."""
        return self.estimator.value(_chooser(policy.graph))

    def save(self, found: Estimate, ranked: bool = False) -> None:
        """Writes an estimate into the run's folder, and notes if policies were `ranked` here."""
        assert self._run_dir
        ranked_on = self._ranked_on()
        if ranked:
            ranked_on += [x for x in fingerprints(self.estimator.dataset) if x not in ranked_on]
        kept = {"format_version": FORMAT_VERSION, "estimate": dataclasses.asdict(found)}
        try:
            with replacing(self._run_dir / ESTIMATE_FILE, f".estimate-{os.getpid()}") as file:
                file.write(json.dumps(kept | {"ranked_on": ranked_on}, indent=1).encode())
        except OSError as error:
            logging.getLogger(__name__).warning(
                f"Cannot write to {self._run_dir} ({error.strerror}), so `report` will lack it."
            )

    def _details(self, step: int | None) -> dict[str, Any]:
        return {"dataset": self._name, "step": step, "held_out": self._held_out}

    def _doubts(self) -> dict[str, str]:
        """Returns a reason for no verdict, if the policy was trained or picked on this log."""
        facts, dataset = self._facts, self.estimator.dataset
        seen = facts["inherited"] if self._held_out else learned_from(facts)
        if (self._is_training_data and not self._held_out) or shares_rows(dataset, seen):
            return {
                _SAME_EPISODES: "The policy was trained on episodes of this log, which flatters "
                "it. Train anew with --holdout_share=0.3 and estimate on the same file, or give a "
                "log that training never saw."
            }
        picked = self._policy and self._policy.origin.picked
        if picked and shares_rows(dataset, self._ranked_on()):
            return {
                _SAME_EPISODES: "The run's policies were ranked on episodes of this log, and the "
                "winner of a ranking is partly lucky. Estimate it on other episodes, or take the "
                "run's default policy."
            }
        return {}

    def _ranked_on(self) -> list[dict[str, Any]]:
        """Returns the fingerprints of the logs on which the run's policies have been ranked."""
        if not self._run_dir:
            return []
        path = self._run_dir / ESTIMATE_FILE
        try:
            kept = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return []
        check_version(kept["format_version"], path)
        return kept["ranked_on"]


def _settings_and_data_of(policy: Policy | None) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Returns the settings of a policy's run, and the facts that it keeps of its data set."""
    if policy is None:
        return {}, {}
    origin = policy.origin
    if origin.directory and not origin.settings:
        summary = read_summary(origin.directory) or {}
        return learned_settings(origin.directory), summary.get("dataset") or {}
    return origin.settings, origin.dataset or {}


def _read_like(
    policy: Policy | None,
    stored: Mapping[str, Any],
    facts: Mapping[str, Any],
    source: DataSource,
    given: Mapping[str, Any],
) -> Dataset:
    """Reads a log with the run's columns and time limit, unless others are given."""
    layout = {name: stored[name] for name in LAYOUT_SETTINGS if name in stored}
    chosen = {name: value for name, value in given.items() if name != "dataset"}
    reading = section(ReadingConfig, chosen if isinstance(source, Dataset) else layout | chosen)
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
