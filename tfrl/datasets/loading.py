"""From whatever names a data set to its reader."""

import contextlib
import dataclasses
import importlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from gymnasium import spaces

from tfrl.config import option, options_of, stack
from tfrl.datasets import d4rl
from tfrl.datasets.arrays import read_arrays, read_hdf5, read_npz
from tfrl.datasets.columns import NO_MASKS, flag_notes, marks_every_end, natural_order
from tfrl.datasets.csv_files import read_csv
from tfrl.datasets.dataset import COLUMN_SETTINGS, Dataset, DatasetConfig, Task
from tfrl.datasets.inspection import warn_of_data
from tfrl.datasets.log import Log, check_size, join_logs
from tfrl.datasets.minari import is_minari_id, minari_folder, read_minari
from tfrl.datasets.preparing import prepare
from tfrl.datasets.transitions import to_dataset
from tfrl.errors import DatasetError, UsageError, did_you_mean
from tfrl.wrappers.adapter import Adapter


def _through_arrow(reader: str) -> Callable[[Any, DatasetConfig], Log]:
    """Arrow is an extra, and so is imported only when it is needed."""
    return lambda *given: getattr(importlib.import_module("tfrl.datasets.arrow"), reader)(*given)


_READERS = {
    (".hdf5", ".h5"): read_hdf5,
    (".npz",): read_npz,
    (".csv", ".tsv", ".csv.gz", ".tsv.gz"): read_csv,
    (".parquet", ".pq"): _through_arrow("read_parquet"),
    (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz"): _through_arrow("read_json_lines"),
}
_ENDINGS = tuple(ending for endings in _READERS for ending in endings)


@runtime_checkable
class HasDataset(Protocol):
    """An environment of the d4rl package, or anything like one."""

    def get_dataset(self) -> Mapping[str, Any]:
        """Arrays by name."""


class Frame(Protocol):
    """A table of pandas, Polars, Arrow or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


DataSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Frame | HasDataset | Dataset


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadingConfig(DatasetConfig):
    """Data (columns are comma-separated names or shell patterns; usual names need no flag)"""

    max_episode_steps: int | None = option(
        None, "The time limit, for a log that does not mark it.", at_least=1
    )


def load_dataset(dataset: DataSource, **settings: Any) -> Dataset:
    """Reads and checks a data set. What is suspect in it is logged as a warning.

    Args:
        dataset: A D4RL name; a Minari id or folder; an HDF5, .npz, CSV, Parquet or JSON lines file,
            or a folder of them; a pandas, Polars or Arrow frame; a dict of arrays; or an object
            with `get_dataset()`.
        **settings: Any "Data" flag of `binaries.inspect_dataset`, as in `reward_column="profit"`.

    Raises:
        DatasetError: If it cannot be found or read, or holds something other than finite numbers.
    """
    config = ReadingConfig(**stack(options_of(ReadingConfig), [settings]))
    loaded = read_dataset(dataset, config, config.max_episode_steps)
    warn_of_data(loaded)
    return loaded


def read_dataset(
    source: DataSource, config: DatasetConfig, time_limit: int | None, like: Adapter | None = None
) -> Dataset:
    """`load_dataset`, without its warnings. `like` is that of a policy which the data is for."""
    if isinstance(source, Dataset):
        if dataclasses.replace(config, dataset="") != type(config)():
            raise UsageError(
                "A Dataset is read already: give its columns and bounds to load_dataset."
            )
        return source
    try:
        log = _read_without_bad_masks(source, config)
        log.timeouts_mark_every_end = marks_every_end(log.columns, config)
        log.notes += flag_notes(log.columns, config)
        limit = time_limit or log.task.max_episode_steps
        prepare(log, config, limit, like)
        return to_dataset(log, limit, config.cut_at_time_limit)
    except MemoryError:
        raise DatasetError(
            "The data set does not fit in the memory that is left. Keep fewer rows or columns, "
            "or allow more memory."
        ) from None


def _read_without_bad_masks(source: object, config: DatasetConfig) -> Log:
    """A column that is a mask only by its name must not keep a file from being read."""
    try:
        return _read_source(source, config)
    except DatasetError as error:
        if config.action_mask_columns or not re.search(r"(?i)act(ion)?s?[\W_]masks?", str(error)):
            raise
        log = _read_source(source, dataclasses.replace(config, action_mask_columns=NO_MASKS))
        log.notes.append(f"The mask of legal actions is not used. {error}")
        return log


def _read_source(source: object, config: DatasetConfig) -> Log:
    if isinstance(source, str | os.PathLike):
        log = _read_named(os.fspath(source), config)
    elif any(hasattr(source, n) for n in ("__arrow_c_stream__", "reset_index", "collect_schema")):
        log = _through_arrow("read_frame")(source, config)
    elif isinstance(source, HasDataset):
        log = read_arrays(source.get_dataset(), config)
        _take_declarations(log, source)
    elif isinstance(source, Mapping):
        log = read_arrays(source, config)
    else:
        raise UsageError(
            "A data set is a name, a path, a data frame, a dict of arrays or an object with "
            f"get_dataset(), not a {type(source).__name__}."
        )
    return log


def _read_named(name: str, config: DatasetConfig) -> Log:
    path = Path(name).expanduser()
    if not name:
        raise UsageError("Name a data set, as in --dataset=log.csv or --dataset=hopper-medium-v2.")
    if name in d4rl.CATALOGUE:
        log = _read_file(d4rl.fetch(name), config)
        log.task = d4rl.CATALOGUE[name].task
        log.action_space = spaces.Box(-1, 1, log.fields["actions"].shape[1:])
        return log
    if not path.exists():
        hint = did_you_mean(name, d4rl.CATALOGUE) if "/" not in name and "." not in name else ""
        if not is_minari_id(name):
            raise DatasetError(f"{name} is not a file, a folder, a D4RL name or a Minari id.{hint}")
        with _about(f"{name} is not a file, a folder or a D4RL name.{hint} As a Minari id"):
            return _read_minari(name, config)
    if folder := minari_folder(path):
        with _about(name):
            return _read_minari(folder, config)
    if not path.is_dir():
        return _read_file(path, config)
    shards = [
        shard
        for shard in sorted(path.rglob("*"), key=lambda shard: natural_order(str(shard)))
        if shard.is_file()
        and shard.name.lower().endswith(_ENDINGS)
        and not any(part[0] in "._" for part in shard.relative_to(path).parts)
    ]
    if inner := [folder for shard in shards if (folder := minari_folder(shard))]:
        raise DatasetError(f"{name} holds Minari data sets. Name one, such as {inner[0].parent}.")
    if not shards:
        raise DatasetError(f"{name} holds no file that ends in {', '.join(_ENDINGS)}.")
    logs, held = {}, 0
    for shard in shards:
        log = logs[str(shard)] = _read_file(shard, config)
        held += sum(array.nbytes for array in log.fields.values())
        with _about(name):
            check_size(held)
    return join_logs(logs)


def _read_minari(source: str | Path, config: DatasetConfig) -> Log:
    if named := [name for name in COLUMN_SETTINGS if getattr(config, name)]:
        logging.getLogger(__name__).warning(
            f"A Minari data set declares its own fields, so {named[0]} has no effect."
        )
    return read_minari(source)


def _read_file(path: Path, config: DatasetConfig) -> Log:
    with _about(str(path)):
        for endings, reader in _READERS.items():
            if path.name.lower().endswith(endings):
                try:
                    return reader(path, config)
                except OSError as error:
                    raise DatasetError(f"It cannot be opened ({error}).") from error
        raise DatasetError(f"Its name must end in one of {', '.join(_ENDINGS)}. Save it as one.")


def _take_declarations(log: Log, env: Any) -> None:
    """What an environment of the d4rl package, whose spaces are the old Gym's, says of itself."""
    space: Any = getattr(env, "action_space", None)
    if hasattr(space, "low") and hasattr(space, "high"):
        log.action_space = spaces.Box(space.low.astype("f"), space.high.astype("f"))
    if entry := d4rl.CATALOGUE.get(getattr(getattr(env, "spec", None), "id", "")):
        log.task = entry.task
        return
    low, high = getattr(env, "ref_min_score", None), getattr(env, "ref_max_score", None)
    references = None if low is None or high is None else (low, high)
    log.task = Task("", {}, getattr(env, "_max_episode_steps", None), references)


@contextlib.contextmanager
def _about(source: str) -> Iterator[None]:
    try:
        yield
    except DatasetError as error:
        raise DatasetError(f"{source}: {error}") from error.__cause__
