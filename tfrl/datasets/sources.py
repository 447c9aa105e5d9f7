"""`load_dataset`, which finds the reader for a name, a path, a data frame or arrays."""

import contextlib
import dataclasses
import functools
import logging
import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from gymnasium import spaces

from tfrl.config.fields import declared_settings, option, parse_all
from tfrl.datasets.dataset import COLUMN_SETTINGS, Dataset, DatasetConfig, PolicyFormat, Task
from tfrl.datasets.inspection import warn_of_data
from tfrl.datasets.readers import d4rl
from tfrl.datasets.readers.arrays import read_arrays
from tfrl.datasets.readers.minari import is_minari_id, minari_folder, read_minari
from tfrl.datasets.tables.columns import NONE, natural_order
from tfrl.datasets.tables.log import Log, check_size, join_logs
from tfrl.datasets.tables.transitions import to_dataset
from tfrl.errors import DatasetError, UsageError, did_you_mean
from tfrl.wrappers.action_columns import action_labels

# In a folder, these are often notes beside the data.
_JSON, _EXCEL = (".json", ".json.gz"), (".xlsx", ".xlsm", ".xls", ".ods")
# Readers go by name, as those that use Arrow need an extra, and are imported only when used.
_READERS = {
    (".hdf5", ".h5"): "hdf5:read_hdf5",
    (".npz",): "arrays:read_npz",
    (".csv", ".tsv", ".csv.gz", ".tsv.gz"): "spreadsheets:read_csv",
    (".parquet", ".pq"): "arrow:read_parquet",
    (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz", *_JSON): "arrow:read_json_lines",
    _EXCEL: "spreadsheets:read_excel",
}
_ENDINGS = tuple(ending for endings in _READERS for ending in endings)
# The columns that training can do without: their setting, and how an error speaks of them.
_OPTIONAL = {
    "action_mask_columns": ("The mask of legal actions", r"(?i)act(ion)?s?[\W_]masks?"),
    "propensity_column": (
        "The probability of the logged action",
        r"(?i)propensit|p\W?_?score|act(ion)?[\W_]prob",
    ),
}


@runtime_checkable
class HasDataset(Protocol):
    """An environment of the d4rl package, or anything like one."""

    def get_dataset(self) -> Mapping[str, Any]:
        """Returns the logged arrays by name."""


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
        dataset: A D4RL name; a Minari id or folder; an HDF5, .npz, CSV, Excel, Parquet or JSON
            lines file, or a folder of them; a pandas, Polars or Arrow frame; a dict of arrays; or
            an object with `get_dataset()`.
        **settings: Any "Data" flag of `binaries.inspect_dataset`, as in `reward_column="profit"`.

    Raises:
        DatasetError: If it cannot be found or read, or holds something other than finite numbers.
    """
    config = ReadingConfig(**parse_all(declared_settings(ReadingConfig), settings))
    loaded = read_dataset(dataset, config, config.max_episode_steps)
    if not isinstance(dataset, Dataset | HasDataset):
        object.__setattr__(loaded, "read_again", functools.partial(_read_under, dataset, config))
    warn_of_data(loaded)
    return loaded


def _read_under(source: DataSource, config: ReadingConfig, version: int) -> Dataset:
    config = dataclasses.replace(config, reading_version=version)
    return read_dataset(source, config, config.max_episode_steps)


def read_dataset(
    source: DataSource,
    config: DatasetConfig,
    time_limit: int | None,
    like: PolicyFormat | None = None,
) -> Dataset:
    """Does the work of `load_dataset` without its warnings, for the policy `like` if given."""
    if isinstance(source, Dataset):
        if config != type(config)(dataset=config.dataset, reading_version=config.reading_version):
            raise UsageError(
                "A Dataset is read already: give its columns and bounds to load_dataset."
            )
        if config.legacy and source.read_again:  # for a stored run that resumes
            with contextlib.suppress(DatasetError):
                former = source.read_again(1)
                if former.digest() != source.read_again(2).digest():
                    return former
        return source
    if like and like.table and not config.category_columns:
        # In a part of a log, the labels N and 3 may look like a no and a number.
        labelled = [column.name for column in like.table.columns if column.labels]
        if like.table.action_labels:
            labelled += like.table.action_columns
        labelled += action_labels(like.action_space)
        config = dataclasses.replace(config, category_columns=",".join(labelled))
    try:
        return to_dataset(_read_without_misfits(source, config), config, time_limit, like)
    except MemoryError:
        raise DatasetError(
            "The data set does not fit in the memory that is left. Keep fewer rows or columns, "
            "or allow more memory."
        ) from None


def _read_without_misfits(source: object, config: DatasetConfig) -> Log:
    """Reads the source, again without masks or propensities if a column only has such a name."""
    try:
        return _read_source(source, config)
    except DatasetError as error:
        for setting, (what, pattern) in _OPTIONAL.items():
            if not getattr(config, setting) and re.search(pattern, str(error)):
                without: dict[str, Any] = {setting: NONE}
                log = _read_without_misfits(source, dataclasses.replace(config, **without))
                log.notes.append(f"{what} is not used. {error}")
                return log
        raise


def _read_source(source: object, config: DatasetConfig) -> Log:
    if isinstance(source, str | os.PathLike):
        return _read_named(os.fspath(source), config)
    if any(hasattr(source, n) for n in ("__arrow_c_stream__", "reset_index", "collect_schema")):
        from tfrl.datasets.readers.arrow import read_frame

        return read_frame(source, config)
    if isinstance(source, HasDataset):
        return _read_d4rl_env(source, config)
    if isinstance(source, Mapping):
        return read_arrays(source, config)
    raise UsageError(
        "A data set is a name, a path, a data frame, a dict of arrays or an object with "
        f"get_dataset(), not a {type(source).__name__}."
    )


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
    if path.is_dir() and not config.legacy:
        _check_links(path)
    if folder := minari_folder(path):
        with _about(name):
            return _read_minari(folder, config)
    return _read_folder(name, path, config) if path.is_dir() else _read_file(path, config)


def _read_folder(name: str, path: Path, config: DatasetConfig) -> Log:
    """Reads the files in a folder and its subfolders as shards of one log."""
    found = [
        shard
        for shard in sorted(path.rglob("*"), key=lambda shard: natural_order(str(shard)))
        if shard.is_file()
        and shard.name.lower().endswith(_ENDINGS)
        and not any(part.startswith((".", "_", "~$")) for part in shard.relative_to(path).parts)
    ]
    shards = [shard for shard in found if not shard.name.lower().endswith(_JSON + _EXCEL)] or found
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
    log = join_logs(logs)
    if others := [shard.name for shard in found if str(shard) not in logs]:
        log.notes.append(
            f"Workbooks and .json files, such as {others[0]}, are not read beside files of other "
            "kinds. If they hold steps, save them as those are."
        )
    return log


def _check_links(folder: Path) -> None:
    """Refuses links by which a received folder would bring other local files into a policy."""
    for path in folder.rglob("*"):
        if not path.is_symlink() or any(p.startswith(".") for p in path.relative_to(folder).parts):
            continue
        if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
            raise DatasetError(
                f"{path} is a link to a place outside {folder}. If you mean that to be read, copy "
                "the folder with its links followed, as `cp -rL` does."
            )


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
                read = pkgutil.resolve_name(f"tfrl.datasets.readers.{reader}")
                try:
                    return read(path, config)
                except OSError as error:
                    raise DatasetError(f"It cannot be opened ({error}).") from error
        raise DatasetError(f"Its name must end in one of {', '.join(_ENDINGS)}. Save it as one.")


def _read_d4rl_env(env: HasDataset, config: DatasetConfig) -> Log:
    """Reads an environment of the d4rl package, with its task and its old Gym action space."""
    log = read_arrays(env.get_dataset(), config)
    space: Any = getattr(env, "action_space", None)
    if hasattr(space, "low") and hasattr(space, "high"):
        log.action_space = spaces.Box(space.low.astype("f"), space.high.astype("f"))
    if entry := d4rl.CATALOGUE.get(getattr(getattr(env, "spec", None), "id", "")):
        log.task = entry.task
        return log
    low, high = getattr(env, "ref_min_score", None), getattr(env, "ref_max_score", None)
    references = None if low is None or high is None else (low, high)
    log.task = Task("", {}, getattr(env, "_max_episode_steps", None), references)
    return log


@contextlib.contextmanager
def _about(source: str) -> Iterator[None]:
    """Begins the message of any `DatasetError` with the name of its source."""
    try:
        yield
    except DatasetError as error:
        raise DatasetError(f"{source}: {error}") from error.__cause__
