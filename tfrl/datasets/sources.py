"""From whatever names a data set to its reader."""

import contextlib
import dataclasses
import functools
import importlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

from gymnasium import spaces

from tfrl.config.fields import declared_settings, option, parse_all
from tfrl.datasets.dataset import COLUMN_SETTINGS, Dataset, DatasetConfig, Task
from tfrl.datasets.inspection import warn_of_data
from tfrl.datasets.readers import d4rl
from tfrl.datasets.readers.arrays import read_arrays, read_hdf5, read_npz
from tfrl.datasets.readers.csv_files import read_csv
from tfrl.datasets.readers.minari import is_minari_id, minari_folder, read_minari
from tfrl.datasets.tables.columns import NONE, flag_notes, marks_every_end, natural_order
from tfrl.datasets.tables.log import Log, check_size, join_logs
from tfrl.datasets.tables.preparation import prepare
from tfrl.datasets.tables.transitions import to_dataset
from tfrl.errors import DatasetError, UsageError, did_you_mean
from tfrl.wrappers.adapter import Adapter


def _from_extra(module: str, reader: str) -> Callable[[Any, DatasetConfig], Log]:
    """A reader that needs an extra, and so is imported only when it is used."""
    return lambda *given: getattr(
        importlib.import_module(f"tfrl.datasets.readers.{module}"), reader
    )(*given)


# In a folder, these are often notes beside the data.
_JSON, _EXCEL = (".json", ".json.gz"), (".xlsx", ".xlsm", ".xls", ".ods")
_READERS = {
    (".hdf5", ".h5"): read_hdf5,
    (".npz",): read_npz,
    (".csv", ".tsv", ".csv.gz", ".tsv.gz"): read_csv,
    (".parquet", ".pq"): _from_extra("arrow", "read_parquet"),
    (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz", *_JSON): _from_extra(
        "arrow", "read_json_lines"
    ),
    _EXCEL: _from_extra("excel_files", "read_excel"),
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
    source: DataSource, config: DatasetConfig, time_limit: int | None, like: Adapter | None = None
) -> Dataset:
    """`load_dataset`, without its warnings. `like` is that of a policy which the data is for."""
    if isinstance(source, Dataset):
        if config != type(config)(dataset=config.dataset, reading_version=config.reading_version):
            raise UsageError(
                "A Dataset is read already: give its columns and bounds to load_dataset."
            )
        if config.reading_version == 1 and source.read_again:  # for a stored run that resumes
            with contextlib.suppress(DatasetError):
                if (former := source.read_again(1)).digest() != source.read_again(2).digest():
                    return former
        return source
    if (
        like and like.table
    ):  # in a part of a log, the labels N and 3 may look like a no and a number
        labelled = [column.name for column in like.table.columns if column.labels]
        labelled += like.table.action_columns if like.table.action_labels else []
        config = dataclasses.replace(
            config, category_columns=config.category_columns or ",".join(labelled)
        )
    try:
        log = _read_without_misfits(source, config)
        log.reading_version = config.reading_version
        log.timeouts_mark_every_end = marks_every_end(log.columns, config)
        log.notes += flag_notes(log.columns, config)
        prepare(log, config, time_limit or log.task.max_episode_steps, like)
        return to_dataset(log, time_limit, config.cut_at_time_limit)
    except MemoryError:
        raise DatasetError(
            "The data set does not fit in the memory that is left. Keep fewer rows or columns, "
            "or allow more memory."
        ) from None


def _read_without_misfits(source: object, config: DatasetConfig) -> Log:
    """A mask or a propensity that is one only by its name must not keep a file from being read."""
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
        log = _read_named(os.fspath(source), config)
    elif any(hasattr(source, n) for n in ("__arrow_c_stream__", "reset_index", "collect_schema")):
        log = _from_extra("arrow", "read_frame")(source, config)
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
    if path.is_dir() and config.reading_version > 1:
        _check_links(path)
    if folder := minari_folder(path):
        with _about(name):
            return _read_minari(folder, config)
    if not path.is_dir():
        return _read_file(path, config)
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
    """A folder from someone else must not bring this machine's other files into a policy."""
    for path in folder.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if (
            path.is_symlink()
            and not hidden
            and not Path(os.path.realpath(path)).is_relative_to(folder.resolve())
        ):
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
