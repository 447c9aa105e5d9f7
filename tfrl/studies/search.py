"""The record in `search.json` of what a search for settings has tried, and what came of it."""

import dataclasses
import json
import statistics
from pathlib import Path
from typing import Any, Literal, Self

from tfrl.errors import RunFolderError
from tfrl.files import FORMAT_VERSION, check_version, replacing

SEARCH_FILE, TRIALS, FINALISTS, DEFAULTS = "search.json", "trials", "finalists", "defaults"
_CONVINCING_SEEDS = 3  # three runs all beat three others by chance once in twenty times


@dataclasses.dataclass
class Trial:
    """One set of values that a search tries, and its result.

    Attributes:
        values: The value of each setting that the search varies.
        curve: The step and the mean return of each evaluation, once the trial has ended.
        error: The cause of the trial's failure, if it failed.
        retried: Whether the trial was opened again after a failure.
    """

    name: str
    values: dict[str, Any]
    state: Literal["open", "complete", "stopped", "failed"] = "open"
    curve: list[list[float]] = dataclasses.field(default_factory=list)
    error: str = ""
    retried: bool = False

    @property
    def steps(self) -> int:
        """The step of the trial's last evaluation."""
        return int(self.curve[-1][0]) if self.curve else 0

    @property
    def score(self) -> float:
        """The mean return of the trial's last evaluation."""
        return self.curve[-1][1]


@dataclasses.dataclass
class Search:
    """The state of a search, apart from the checkpoints of its open runs.

    Attributes:
        given: The command's settings. A search resumes only with the same ones.
        steps: The length of a trial that is not stopped.
        interval: The steps between a trial's evaluations.
        finalists: The last returns on fresh seeds of the best trials and of the defaults, by
            name. None stands for a run that failed.
    """

    given: dict[str, str]
    space: dict[str, Any]
    seed: int
    steps: int
    interval: int
    trials: list[Trial] = dataclasses.field(default_factory=list)
    finalists: dict[str, list[float | None]] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads the search that a folder holds."""
        path = folder / SEARCH_FILE
        try:
            stored = json.loads(path.read_bytes())
            check_version(stored.pop("format_version"), path)
            return cls(**stored | {"trials": [Trial(**each) for each in stored["trials"]]})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise RunFolderError(
                f"{path} cannot be read ({error}). Choose another folder."
            ) from None

    def write(self, folder: Path) -> None:
        """Saves the search in its folder."""
        content = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        with replacing(folder / SEARCH_FILE) as file:
            file.write(json.dumps(content).encode() + b"\n")

    def in_state(self, *states: str) -> list[Trial]:
        """Returns the trials that are in any of these states."""
        return [trial for trial in self.trials if trial.state in states]

    def ranking(self) -> list[Trial]:
        """Returns the complete trials, best first."""
        return sorted(self.in_state("complete"), key=lambda trial: -trial.score)

    def saved_share(self) -> float:
        """Returns the share of the trials' steps that stopping early has saved."""
        saved = sum(self.steps - trial.steps for trial in self.in_state("stopped"))
        return saved / (self.steps * max(len(self.in_state("stopped", "complete")), 1))

    def fresh_means(self) -> dict[str, float]:
        """Returns the mean of each finalist that never failed, best first. Defaults win a tie."""
        means = {
            name: statistics.fmean(score for score in scores if score is not None)
            for name, scores in self.finalists.items()
            if None not in scores
        }
        return dict(sorted(means.items(), key=lambda item: (-item[1], item[0] != DEFAULTS)))

    def best_values(self, count: int) -> dict[str, dict[str, Any]]:
        """Returns the values of the best trials by name, skipping any that repeats a better one."""
        best: dict[str, dict[str, Any]] = {}
        for trial in self.ranking():
            if len(best) < count and trial.values not in best.values():
                best[trial.name] = trial.values
        return best

    def standings(self) -> list[tuple[str, float | None, float | None, list[float | None]]]:
        """Lists each finalist's name, mean on fresh seeds, score in the search and returns."""
        means, in_search = self.fresh_means(), {t.name: t.score for t in self.ranking()}
        names = dict.fromkeys([*means, *self.finalists])
        return [(n, means.get(n), in_search.get(n), self.finalists[n]) for n in names]

    def verdict(self) -> str:
        """Says in a sentence which finalist won, and whether that may be luck."""
        if not (means := self.fresh_means()):
            return "The search has no result yet."
        if (best := next(iter(means))) == DEFAULTS:
            return "No trial beat the defaults on fresh seeds, so best.toml holds the defaults."
        if DEFAULTS not in means:
            return f"best.toml holds {best}. The defaults failed on a fresh seed."
        ours, theirs = ([s for s in self.finalists[n] if s is not None] for n in (best, DEFAULTS))
        if len(ours) >= _CONVINCING_SEEDS and min(ours) > max(theirs):
            return f"best.toml holds {best}, whose worst fresh seed beat the defaults' best."
        return (
            f"best.toml holds {best}, but its lead over the defaults may be luck. More "
            "--final_seeds would tell."
        )
