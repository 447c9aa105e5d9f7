"""Planning a search: its space, its folder, and the settings of each of its runs."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.commands import cli
from tfrl.config.fields import option, to_text
from tfrl.config.sections import OF_SCORING
from tfrl.config.settings import Settings
from tfrl.errors import RunFolderError, UsageError
from tfrl.runs.folder import settings_in
from tfrl.runs.lookup import began_with_former_default, find_run
from tfrl.studies.planning import MOST_RUNS, PlannedRun, RayConfig, RunPlanner
from tfrl.studies.search import FINALISTS, SEARCH_FILE, TRIALS, Search, Trial
from tfrl.studies.search_space import checked_space, default_space
from tfrl.training.resolution import as_former_default, own_settings

_EVALUATIONS = 10  # of a trial, unless eval_interval is given
_SEED_SPACING = 10_000  # so that the seeds which a user tries next are fresh too
# Of the settings that leave learning as it is, these belong to the task, and so go into best.toml.
_TASK_SETTINGS = {
    *OF_SCORING,
    *["eval_episodes", "eval_in_training_env", "num_eval_envs", "replay_open_episode"],
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TuneConfig:
    """Search (any flag of train_online or train_offline goes to every run, and is not searched)"""

    trials: int = option(
        20, "Run this many trials. A larger number extends a search.", at_least=1, at_most=MOST_RUNS
    )
    space: dict[str, Any] = option(
        {},
        'Search these in place of the agent\'s usual settings, as in {"discount": [0.9, 0.99], '
        '"learning_rate": {"low": 1e-4, "high": 1e-2, "log": true}}.',
    )
    finalists: int = option(
        3, "Train this many of the best trials again on fresh seeds.", at_least=1, at_most=100
    )
    final_seeds: int = option(
        3, "Train each finalist and the defaults on this many seeds.", at_least=1, at_most=100
    )


class SearchPlan:
    """Checks the flags of `tune`, and plans the runs of its trials and finalists.

    Attributes:
        folder: The folder that holds the search.
        base: The settings of a run in which nothing is varied.
    """

    def __init__(self, config: TuneConfig, ray: RayConfig, argv: list[str]) -> None:
        self.config, self.ray = config, ray
        deciding = cli.deciding_flags(argv)
        if not (settings_in(deciding.get("config")) | deciding).get("env_name"):
            raise UsageError(
                "A search scores its trials in an environment. Name it with --env_name."
            )
        self._planner = RunPlanner(argv, ray, TuneConfig, axes={})
        self._flags = dict(self._planner.flags)
        self.base = self._settings({})
        if (former := as_former_default(self.base)) and (
            config.space.keys() & own_settings(former.run.agent).keys() or self._began_as(former)
        ):
            self.base = former
        if self.base.why_agent:  # The space is this agent's, so no trial may take another.
            self._flags["agent"] = self.base.run.agent
        self._refuse_unfit_flags()
        space = config.space or default_space(self.base, fixed=self._flags)
        if not space:
            raise UsageError("No setting is left to search. Name some with --space.")
        self._space = checked_space(space, self.base.declared)
        self.folder = self._folder_of(self.base)

    def _began_as(self, former: Settings) -> bool:
        """Tells whether this search began with a former default agent, and none with today's."""
        folder, former_folder = self._folder_of(self.base), self._folder_of(former)
        if folder != former_folder and (folder / SEARCH_FILE).exists():
            return False
        return any(map(began_with_former_default, (former_folder / TRIALS).glob("*")))

    def _folder_of(self, base: Settings) -> Path:
        folder = Path(base.run.save_dir).expanduser()
        return folder if "save_dir" in self._flags else folder / f"tune-{base.default_run_name()}"

    def search(self) -> Search:
        """Returns the search that the folder holds, or else a new one."""
        stated = self._stated() | {"mode": self.base.mode}
        given = {name: v if isinstance(v, str) else to_text(v) for name, v in stated.items()}
        given |= {"seed": str(self.base.run.seed), "space": json.dumps(self.config.space)}
        if not (self.folder / SEARCH_FILE).exists():
            if any(os.path.lexists(self.folder / n) for n in ("best.toml", TRIALS, FINALISTS)):
                raise RunFolderError(
                    f"{self.folder} holds files of another kind. Choose another --save_dir."
                )
            steps = self.base.run.max_timesteps
            interval = self.base.given.get("eval_interval") or max(steps // _EVALUATIONS, 1)
            return Search(given, self._space, self.base.run.seed, steps, interval)
        search = Search.read(self.folder)
        lines = [
            f"  {name}: {search.given.get(name, 'not given')} there, "
            f"{given.get(name, 'not given')} here"
            for name in sorted(given | search.given)
            if given.get(name) != search.given.get(name)
        ]
        if lines:
            raise RunFolderError(
                "\n".join([f"{self.folder} holds a search with other settings:", *lines])
                + "\nChoose another --save_dir."
            )
        self._check_trials(search)
        return search

    def trial(self, search: Search, trial: Trial) -> PlannedRun:
        """Plans a trial's run. All trials share a seed, and so their evaluation episodes."""
        return self._run(search, trial.values, self.folder / TRIALS / trial.name)

    def fresh_runs(self, search: Search, name: str, values: Mapping[str, Any]) -> list[PlannedRun]:
        """Plans a finalist's runs, one for each fresh seed."""
        seeds = [
            (search.seed + index * _SEED_SPACING) % (2**32 - 1)
            for index in range(1, self.config.final_seeds + 1)
        ]
        folder = self.folder / FINALISTS
        return [self._run(search, {**values, "seed": s}, folder / f"{name}-seed{s}") for s in seeds]

    def to_toml(self, values: Mapping[str, Any]) -> str:
        """Returns a file for --config, with what the command gave and these values."""
        return self._settings(values).to_toml(only=[*self._stated(), *values])

    def _stated(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.base.given.items()
            if name in _TASK_SETTINGS
            or (self.base.declared[name].affects_learning and name != "seed")
        }

    def _settings(self, values: Mapping[str, Any]) -> Settings:
        return self._planner.settings({**self._flags, **values})

    def _run(self, search: Search, values: Mapping[str, Any], folder: Path) -> PlannedRun:
        settings = self._settings({**values, "max_timesteps": search.steps})
        given: dict[str, Any] = {"save_dir": str(folder.parent), "run_name": folder.name}
        given |= {"eval_interval": search.interval, "stop_at_return": None}
        return PlannedRun.of(find_run(settings.with_given(given)))

    def _check_trials(self, search: Search) -> None:
        """Refuses stored text that could name code or a path, as a folder may be untrusted."""
        options = self.base.declared
        stored = [(name, entry) for trial in search.trials for name, entry in trial.values.items()]
        stored += [(k, x) for k, v in search.space.items() if isinstance(v, list) for x in v]
        strange = [t.name for t in search.trials if not re.fullmatch(r"trial-\d+", str(t.name))]
        for name, value in stored:
            is_text = name in options and options[name].type in (str, str | None, dict[str, Any])
            if is_text and value not in self._space.get(name, []):
                strange.append(f"{name}={value}")
        if strange:
            raise RunFolderError(
                f"{self.folder / SEARCH_FILE} holds {strange[0]}, which this command's search "
                "cannot have chosen. Choose another --save_dir."
            )

    def _refuse_unfit_flags(self) -> None:
        for name in sorted(self._flags.keys() & {"stop_at_return", "max_minutes"}):
            raise UsageError(f"A search compares runs of one length, so drop --{name}.")
        if self.base.values["cost_limit"] is not None or "cost_limit" in self.config.space:
            raise UsageError("A search goes by the return alone, and would ignore a cost_limit.")
        if self.base.values.get("num_workers", 1) > 1 or "num_workers" in self.config.space:
            raise UsageError("A search trains each trial in one process, so drop num_workers.")
        if "max_episode_steps" in self.config.space or (
            "env_kwargs" in self.config.space and not self.base.values["eval_env_kwargs"]
        ):
            raise UsageError(
                "This space changes the task itself, so the easiest would win. A search cannot "
                "vary max_episode_steps, nor env_kwargs unless eval_env_kwargs fixes them."
            )
        if twice := sorted(self._flags.keys() & self.config.space.keys()):
            raise UsageError(f"{twice[0]} is both a flag and in the space. Drop one of them.")
