"""Training a list of runs side by side, under one progress bar."""

import os
import sys
from collections.abc import Sequence

from tqdm import tqdm

from tfrl.runs.metrics import parse_line
from tfrl.studies.cluster import Cluster, open_cluster
from tfrl.studies.planning import PlannedRun, RayConfig


def run_sweep(runs: Sequence[PlannedRun], config: RayConfig) -> dict[str, str]:
    """Trains the runs that are not finished. Gives the cause for each that failed, by name."""
    missing = [run for run in runs if not run.finished]
    print(f"{len(runs)} runs in {runs[0].directory.parent}, {len(runs) - len(missing)} finished.")
    if not missing:
        return {}
    with open_cluster(config, max(run.workers for run in missing)) as cluster:
        return train_all(runs, cluster)


def train_all(runs: Sequence[PlannedRun], cluster: Cluster) -> dict[str, str]:
    """As `run_sweep`, on a cluster that is open already."""
    for run in runs:
        if not run.finished:
            cluster.start(run)
    failures: dict[str, str] = {}
    said: set[str] = set()  # many runs have the same faults
    total = sum(run.steps for run in runs)

    def progress() -> int:
        return total - sum(max(run.steps - _step(run), 0) for run in cluster.open_runs)

    with progress_bar(total, progress(), "step") as bar:
        while cluster.open_runs:
            left = f"{len(cluster.open_runs)} of {len(runs)} runs left, {len(failures)} failed"
            bar.set_postfix_str(left, refresh=False)
            for run, outcome in cluster.ended():
                name = run.directory.name
                if isinstance(outcome, str):
                    failures[name] = outcome
                    bar.write(f"Failed {name}: {outcome}")
                else:
                    score = outcome["last_score"]
                    bar.write(f"Finished {name}" + ("" if score is None else f": {score:.4g}"))
                    for warning in (text for text in outcome["warnings"] if text not in said):
                        said.add(warning)
                        bar.write(f"  Warning: {warning}")
            bar.update(progress() - bar.n)
    return failures


def progress_bar(total: int, done: int, unit: str) -> tqdm:
    """A log file sees it once a minute."""
    return tqdm(total=total, initial=done, unit=unit, mininterval=1 if sys.stderr.isatty() else 60)


def _step(run: PlannedRun) -> int:
    """The last that the run has logged."""
    try:
        with (run.directory / "metrics.jsonl").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 16_384, 0))
            record = parse_line(file.read().split(b"\n")[-2])
    except (OSError, IndexError):
        return 0
    return int(record["step"]) if record else 0
