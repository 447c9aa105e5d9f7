"""Training runs side by side on Ray, which places each and restarts it if its process dies."""

import contextlib
import logging
import logging.handlers
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

import tfrl
from tfrl.commands import process
from tfrl.errors import TfrlError, UsageError, WorkerLostError, needs_extra
from tfrl.runs.metrics import parse_line
from tfrl.studies.planning import PlannedRun, RayConfig

_SECONDS_TO_SAVE = 60
_HOMES = ("HOME", "USERPROFILE")  # the second is what Python reads on Windows


class Cluster:
    """The runs that have been handed to Ray."""

    def __init__(self, ray: Any, config: RayConfig) -> None:
        self._ray, self._config = ray, config
        # Ray reads max_calls only here. A process holds its GPU's memory until it ends.
        self._task = ray.remote(
            max_retries=config.max_retries,
            retry_exceptions=[WorkerLostError],
            max_calls=1 if config.gpus_per_run else 0,
        )(_train)
        self._place = Path.cwd(), sys.path, {} if config.ray_address else _homes()
        self._pending: dict[Any, PlannedRun] = {}

    @property
    def open_runs(self) -> list[PlannedRun]:
        """The runs that are training, or waiting for their turn."""
        return list(self._pending.values())

    def capacity(self) -> int:
        """Returns how many runs of one worker can train at once."""
        resources, needs = self._ray.cluster_resources(), _needs(self._config, 1)
        return int(min(resources.get(kind, 0) / need for kind, need in needs.items() if need))

    def start(self, run: PlannedRun) -> None:
        """Begins or resumes a run, as soon as there is room for it."""
        needs = _needs(self._config, run.workers)
        task = self._task.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"])
        self._pending[task.remote(run, self._config.cpus_per_run, *self._place)] = run

    def ended(self) -> list[tuple[PlannedRun, dict[str, Any] | str]]:
        """Waits up to a second, and returns the runs that ended, each with a summary or error."""
        references = self._ray.wait(list(self._pending), timeout=1)[0]
        return [(self._pending.pop(each), _outcome(self._ray, each)) for each in references]

    def save_open_runs(self) -> None:
        """Cancels the open runs. Each gets a KeyboardInterrupt, on which it saves itself."""
        pending = list(self._pending)
        for reference in pending:
            self._ray.cancel(reference)
        if pending:
            tqdm.write("Saving the open runs. The same command goes on with them.")
            self._ray.wait(pending, num_returns=len(pending), timeout=_SECONDS_TO_SAVE)


def run_sweep(runs: Sequence[PlannedRun], config: RayConfig) -> dict[str, str]:
    """Trains the runs that are not finished, and returns the cause of each failure by run."""
    missing = [run for run in runs if not run.finished]
    print(f"{len(runs)} runs in {runs[0].directory.parent}, {len(runs) - len(missing)} finished.")
    if not missing:
        return {}
    with open_cluster(config, max(run.workers for run in missing)) as cluster:
        return train_all(runs, cluster)


def train_all(runs: Sequence[PlannedRun], cluster: Cluster) -> dict[str, str]:
    """Trains the unfinished runs on an open cluster, and returns the cause of each failure."""
    for run in runs:
        if not run.finished:
            cluster.start(run)
    failures: dict[str, str] = {}
    said: set[str] = set()  # many runs have the same faults
    total = sum(run.steps for run in runs)

    def progress() -> int:
        return total - sum(max(run.steps - _logged_step(run), 0) for run in cluster.open_runs)

    with progress_bar(total, progress(), "step") as bar:
        while cluster.open_runs:
            left = f"{len(cluster.open_runs)} of {len(runs)} runs left, {len(failures)} failed"
            bar.set_postfix_str(left, refresh=False)
            for run, outcome in cluster.ended():
                name = run.directory.name
                if isinstance(outcome, str):
                    failures[name] = outcome
                    bar.write(f"Failed {name}: {outcome}")
                    continue
                score = outcome["last_score"]
                bar.write(f"Finished {name}" + ("" if score is None else f": {score:.4g}"))
                for warning in outcome["warnings"]:
                    if warning not in said:
                        said.add(warning)
                        bar.write(f"  Warning: {warning}")
            bar.update(progress() - bar.n)
    return failures


def progress_bar(total: int, done: int, unit: str) -> tqdm:
    """Makes a progress bar, which writes to a log file only once a minute."""
    return tqdm(total=total, initial=done, unit=unit, mininterval=1 if sys.stderr.isatty() else 60)


def _logged_step(run: PlannedRun) -> int:
    """Returns the last step that the run has logged."""
    try:
        with (run.directory / "metrics.jsonl").open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 16_384, 0))
            record = parse_line(file.read().split(b"\n")[-2])
    except (OSError, IndexError):
        return 0
    return int(record["step"]) if record else 0


@contextlib.contextmanager
def open_cluster(config: RayConfig, most_workers: int = 1) -> Iterator[Cluster]:
    """Connects to Ray, and on leaving saves the runs that are still open."""
    with _connected(config.ray_address) as ray:
        _check_room(ray, config, most_workers)
        cluster = Cluster(ray, config)
        try:
            yield cluster
        finally:
            cluster.save_open_runs()


def _needs(config: RayConfig, workers: int) -> dict[str, float]:
    """Returns the resources of one run. Data-parallel workers take a whole GPU each."""
    gpus = workers if workers > 1 and config.gpus_per_run else config.gpus_per_run
    return {"CPU": config.cpus_per_run * workers, "GPU": gpus}


def _check_room(ray: Any, config: RayConfig, workers: int) -> None:
    """Ray waits for ever for a node that is large enough, which only a cluster can still get."""
    if ray.cluster_resources().get("GPU") and not config.gpus_per_run:
        print("The runs use no GPU. --gpus_per_run=1 gives each one, and 0.5 lets two share it.")
    for kind, needed in _needs(config, workers).items():
        largest = max(node["Resources"].get(kind, 0) for node in ray.nodes())
        if needed > largest:
            message = f"A run needs {needed:g} {kind}s, and the largest node has {largest:g}."
            if not config.ray_address:
                raise UsageError(message)
            logging.getLogger(__name__).warning(f"{message} Waiting for a larger one.")


@contextlib.contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """Joins a cluster, or starts Ray on this machine."""
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as starting:
        starting.callback(_restore, _homes())
        if not address:
            os.environ.update(private_environment(Path(home)))
        with needs_extra("ray", "Training side by side"):
            import ray  # only now, as it reads the environment

        local: dict[str, Any] = {} if address else {"include_dashboard": False}
        # Ray knows a container's limit, but not that of taskset or of a job scheduler.
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        if not address and allowed != os.cpu_count():
            local["num_cpus"] = allowed
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
        except (ConnectionError, ray.exceptions.RayError) as error:
            raise UsageError(f"Cannot reach Ray at {address}: {error}") from error
        starting.close()  # Ray's processes have their home, and `~` is the user's again
        try:
            yield ray
        finally:
            ray.shutdown()


def private_environment(home: Path) -> dict[str, str]:
    """Returns the variables for a Ray that listens on the loopback interface and contacts nobody.

    Even with usage reporting off, its head asks the cloud's metadata addresses where it runs,
    unless it finds a cluster's description in the home folder.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        **dict.fromkeys(_HOMES, str(home)),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def _homes() -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in _HOMES}


def _restore(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _train(run: PlannedRun, cores: int, cwd: Path, path: list[str], homes: dict) -> Any:
    """Trains in Ray's worker, and returns the summary with any warnings, or an error's text."""
    os.chdir(cwd)
    sys.path += [entry for entry in [str(cwd), *path] if entry not in sys.path]
    _restore(homes)
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(cores))
    process.set_up_tensorflow()
    logger, warnings = logging.getLogger("tfrl"), logging.handlers.BufferingHandler(sys.maxsize)
    warnings.setLevel(logging.WARNING)
    logger.addHandler(warnings)
    try:
        summary = getattr(tfrl, f"train_{run.mode}")(**run.arguments).summary
        return summary | {"warnings": [record.getMessage() for record in warnings.buffer]}
    except WorkerLostError:
        raise  # for Ray to try again
    except TfrlError as error:
        return str(error)
    finally:
        logger.removeHandler(warnings)


def _outcome(ray: Any, reference: Any) -> dict[str, Any] | str:
    try:
        return ray.get(reference)
    except WorkerLostError as error:
        return str(error).splitlines()[-1]
    except ray.exceptions.RayTaskError as error:  # a fault in the user's code, with its traceback
        return error.traceback_str.strip()
    except ray.exceptions.RayError as error:
        return f"its process died each time ({type(error).__name__})."
