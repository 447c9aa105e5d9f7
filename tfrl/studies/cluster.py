"""Training runs on Ray, which places each one and starts it again if its process dies."""

import contextlib
import logging
import logging.handlers
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

import tfrl
from tfrl.commands import process
from tfrl.errors import TfrlError, UsageError, WorkerLostError, needs_extra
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
        """Those that train, or wait for their turn."""
        return list(self._pending.values())

    def capacity(self) -> int:
        """How many runs of one worker can train at once."""
        resources, needs = self._ray.cluster_resources(), _needs(self._config, 1)
        return int(min(resources.get(kind, 0) / need for kind, need in needs.items() if need))

    def start(self, run: PlannedRun) -> None:
        """Begins or resumes a run, as soon as there is room for it."""
        needs = _needs(self._config, run.workers)
        task = self._task.options(num_cpus=needs["CPU"], num_gpus=needs["GPU"])
        self._pending[task.remote(run, self._config.cpus_per_run, *self._place)] = run

    def ended(self) -> list[tuple[PlannedRun, dict[str, Any] | str]]:
        """Waits up to a second. Gives each run that has ended, with its summary or its error."""
        references = self._ray.wait(list(self._pending), timeout=1)[0]
        return [(self._pending.pop(each), _outcome(self._ray, each)) for each in references]

    def save_open_runs(self) -> None:
        """A cancelled task gets a KeyboardInterrupt, on which a run saves itself."""
        for reference in (pending := list(self._pending)):
            self._ray.cancel(reference)
        if pending:
            tqdm.write("Saving the open runs. The same command goes on with them.")
            self._ray.wait(pending, num_returns=len(pending), timeout=_SECONDS_TO_SAVE)


@contextlib.contextmanager
def open_cluster(config: RayConfig, most_workers: int = 1) -> Iterator[Cluster]:
    """Runs that are still open at the end are saved."""
    with _connected(config.ray_address) as ray:
        _check_room(ray, config, most_workers)
        with contextlib.ExitStack() as closing:
            closing.callback((cluster := Cluster(ray, config)).save_open_runs)
            yield cluster


def _needs(config: RayConfig, workers: int) -> dict[str, float]:
    """Workers share no card, so each takes a whole one."""
    gpus = workers if workers > 1 and config.gpus_per_run else config.gpus_per_run
    return {"CPU": config.cpus_per_run * workers, "GPU": gpus}


def _check_room(ray: Any, config: RayConfig, workers: int) -> None:
    """Ray waits for ever for a node that is large enough, which only a cluster can still get."""
    if ray.cluster_resources().get("GPU") and not config.gpus_per_run:
        print("The runs use no GPU. --gpus_per_run=1 gives each one, and 0.5 lets two share it.")
    for kind, needed in _needs(config, workers).items():
        if needed > (largest := max(node["Resources"].get(kind, 0) for node in ray.nodes())):
            message = f"A run needs {needed:g} {kind}s, and the largest node has {largest:g}."
            if not config.ray_address:
                raise UsageError(message)
            logging.getLogger(__name__).warning(f"{message} Waiting for a larger one.")


@contextlib.contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """Joins a cluster, or starts Ray on this machine."""
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as starting:
        starting.callback(_restore, _homes())
        os.environ.update({} if address else private_environment(Path(home)))
        with needs_extra("ray", "Training side by side"):
            import ray  # only now, as it reads the environment

        local: dict[str, Any] = {} if address else {"include_dashboard": False}
        # Ray knows a container's limit, but not that of taskset or of a job scheduler.
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        local |= {"num_cpus": allowed} if local and allowed != os.cpu_count() else {}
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
    """The variables for a Ray that listens on the loopback interface and contacts nobody.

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
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})


def _train(run: PlannedRun, cores: int, cwd: Path, path: list[str], homes: dict) -> Any:
    """In a worker of Ray: the run's summary with its warnings, or the text of its error."""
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
