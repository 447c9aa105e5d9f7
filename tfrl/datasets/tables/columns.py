"""Which of a source's columns or keys hold which field, by the settings and by usual names."""

import collections
import dataclasses
import fnmatch
import functools
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Self

from tfrl.datasets.dataset import DatasetConfig
from tfrl.errors import DatasetError, did_you_mean
from tfrl.text import first_few

NONE = "none"  # as the columns of a mask or of propensities, reads none
OBSERVATION_FIELDS = ("observations", "next_observations")
VECTOR_FIELDS = (*OBSERVATION_FIELDS, "actions")
TEXT_FIELDS = (*VECTOR_FIELDS, "action_masks")  # whose columns may hold labels
END_FLAGS = ("terminals", "timeouts", "dones")
HINTS = ("clock", "steps", "units")  # found by name alone, so used only if their values fit
# These are empty in a row that only gives an episode's final observation.
CLOSABLE_FIELDS = ("actions", "rewards", *END_FLAGS, "propensities", "action_masks")

_OBSERVATION = "observations?|obs|states?"
# Each field's usual names, as patterns for what `_plain` returns.
_USUAL_NAMES = {
    "next_observations": rf"(next|new)_?({_OBSERVATION})|({_OBSERVATION})_?(next|tp1|prime)",
    "observations": _OBSERVATION,
    "actions": "actions?|acts?",
    "rewards": "rewards?|rews?",
    "terminals": "terminals?|terminateds?|terminations?|is_terminal|is_terminated",
    "timeouts": "time_?outs?|(is_|timelimit_)?truncateds?|truncations?|episode_terminals"
    "|episode_ends?|is_last",
    "episodes": "(episodes?|eps?|trajectory|traj)_?(ids?|index|idx|number|num|no)?",
    "propensities": "propensity(_score)?|propensities|p_?score|act(ion)?_prob(ability)?",
    "dones": "(is_)?dones?(_float)?",
    "masks": "masks",  # jaxrl's: 0 where the task ended
    "starts": "episode_starts?|is_first",
}
_SETTINGS = {
    "next_observations": "next_observation_columns",
    "observations": "observation_columns",
    "actions": "action_columns",
    "rewards": "reward_column",
    "terminals": "terminal_column",
    "timeouts": "timeout_column",
    "episodes": "episode_column",
    "propensities": "propensity_column",
}
_NEXT = "^new_?|^next_?|_(next|prime|tp1)(?=$|_)"
_EVERY_END = "episode_terminals|episode_ends?|is_last"
_VALUE_FLAG = r".*_(pad|padded|padding|mask|(in)?valid|missing|imputed|is_?nan|is_?null)"
_ACTION_STATISTIC = "act[a-z]*_(log_?p|prob|mask|dist)"
_ACTION_MASK = r"act(ion)?s?_masks?(_.+|\d+)?"
_TIMESTAMP = (
    r"((event|log|record)_)?(date_?time|(date_?)?time_?stamp|ts)(_(s|ms|utc))?"
    r"|(created|recorded|logged)_at"
)
_CLOCK = "((event|log|record)_)?{}(_(s|ms|utc))?"
_STEP = r"((time|episode|env)_?)?step(_?(id|index|idx|number|num|no|count))?"
_UNIT = (
    "(customer|client|user|patient|subject|participant|person|member|account|subscriber|student"
    "|visitor|player|household|unit|machine|device|vehicle|asset)_?(id|uuid|key|number|num|no)?"
)
_MAX_LISTED = 30
_MAX_TABLE_COLUMNS = 25_000  # a spreadsheet has at most 16,384


@dataclasses.dataclass
class Layout:
    """The columns that are read from a source, and what their cells may hold beside numbers.

    Attributes:
        columns: The names that make up each field.
        is_table: Whether the source is rows under a header, and not whole arrays.
        categories: The columns that hold labels even where those look like numbers.
        fillable: The columns whose gaps --fill_missing can fill.
        may_be_empty: The columns whose gaps are filled, or judged once all rows have been read.
        words: Receives the two spellings of each column that turns out to say no and yes.
    """

    columns: dict[str, list[str]]
    is_table: bool = False
    categories: Collection[str] = ()
    fillable: Collection[str] = ()
    may_be_empty: Collection[str] = ()
    words: dict[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, columns: dict[str, list[str]], config: DatasetConfig, is_table: bool) -> Self:
        """Returns the layout that the settings give to the chosen columns."""
        fillable = set(names_of(columns, OBSERVATION_FIELDS))
        may_be_empty = set(names_of(columns, CLOSABLE_FIELDS)) - fillable if is_table else set()
        if config.fill_missing:
            may_be_empty |= fillable
        return cls(columns, is_table, category_names(columns, config), fillable, may_be_empty)

    @property
    def key_fields(self) -> list[str]:
        """The fields that say where a row belongs, and that are not parsed as numbers."""
        keys = ("episodes", "times", *HINTS) if self.is_table else ("times", *HINTS)
        return [field for field in keys if field in self.columns]

    @property
    def key_names(self) -> list[str]:
        """The columns of the key fields."""
        return names_of(self.columns, self.key_fields)

    @property
    def value_names(self) -> list[str]:
        """The columns of all fields that are not keys. A column may serve as both."""
        return names_of(self.columns, [f for f in self.columns if f not in self.key_fields])

    @functools.cached_property
    def may_be_text(self) -> set[str]:
        """The columns that may hold labels."""
        return set(names_of(self.columns, TEXT_FIELDS))

    def cure_for_gap(self, name: str) -> str:
        """Returns the advice, if any, that ends the message about a gap in a column."""
        return " To fill such gaps, add --fill_missing=previous." if name in self.fillable else ""


def names_of(columns: dict[str, list[str]], fields: Sequence[str]) -> list[str]:
    """Returns the columns of those of the fields that the source has, each name once."""
    return list(dict.fromkeys(name for field in fields for name in columns.get(field, [])))


def choose_table_columns(names: Sequence[str], config: DatasetConfig) -> dict[str, list[str]]:
    """Calls `choose_columns` on a table's header, unless that is too wide to be read."""
    if len(names) > _MAX_TABLE_COLUMNS:
        raise DatasetError(
            f"It has {len(names):,} columns, and a table may have {_MAX_TABLE_COLUMNS:,}. Put each "
            "vector in one column of lists, or save arrays as .npz or HDF5."
        )
    return choose_columns(names, config)


def choose_columns(names: Sequence[str], config: DatasetConfig) -> dict[str, list[str]]:
    """Returns the names that make up each field. Fields that the source lacks are left out.

    Beside the fields of `_USUAL_NAMES`, there may be "action_masks", the `HINTS`, and "times",
    which is the column that the user named to sort by.
    """
    given = {field: getattr(config, setting) for field, setting in _SETTINGS.items()}
    chosen = {
        field: _matching(names, patterns, _SETTINGS[field])
        for field, patterns in given.items()
        if patterns and (field, patterns) != ("propensities", NONE)
    }
    if named := chosen.get("observations"):  # 'state_*' also matches state_x_next
        later = chosen.get("next_observations") or _usual("next_observations", named)
        current = _without(named, later)
        if _pair(current, later):
            chosen["observations"] = current
    for field in _USUAL_NAMES:
        if not given.get(field) and (found := _usual(field, _unused(names, chosen))):
            chosen[field] = found
    _check_choice(chosen, names)
    if following := chosen.get("next_observations"):
        chosen["next_observations"] = _pair(chosen["observations"], following) or following
    chosen = {field: chosen[field] for field in _USUAL_NAMES if field in chosen}
    return chosen | _side_columns(names, _unused(names, chosen), config)


def category_names(columns: dict[str, list[str]], config: DatasetConfig) -> set[str]:
    """Returns the columns that are declared to hold labels, with their next observations."""
    if not config.category_columns:
        return set()
    current, following = columns["observations"], columns.get("next_observations", [])
    named = _matching(current + columns["actions"], config.category_columns, "category_columns")
    pairs = zip(current, following, strict=False)
    return {*named, *(later for now, later in pairs if now in named)}


def names_a_unit(name: str) -> bool:
    """Whether a column has a usual name of the id of a customer, a machine or the like."""
    return bool(_like(_UNIT, [name]))


def names_an_episode(name: str) -> bool:
    """Whether a column has a usual name of an episode's id."""
    return bool(_usual("episodes", [name]))


def is_named(name: str, patterns: str) -> bool:
    """Whether a flag's comma-separated list has this very name."""
    return name.lower() in map(str.lower, _split(patterns, [name]))


def marks_every_end(columns: dict[str, list[str]], config: DatasetConfig) -> bool:
    """Whether the timeouts were found under a name that stands for the end of any episode."""
    return not config.timeout_column and bool(_like(_EVERY_END, columns.get("timeouts", [])))


def flag_notes(columns: dict[str, list[str]], config: DatasetConfig) -> list[str]:
    """Reports columns such as obs_x_valid, which only say whether another's value is real."""
    notes = []
    for field in ("observations", "actions"):
        flags = _like(_VALUE_FLAG, columns[field])
        others = _without(columns[field], flags)
        if flags and others and not getattr(config, _SETTINGS[field]):
            example = shlex.quote(",".join(others)) if len(others) <= _MAX_LISTED else "..."
            notes.append(
                f"The {field} include {_listed(flags)}, which by name are flags about other "
                f"columns. To leave them out, name the others: --{_SETTINGS[field]}={example}"
            )
    return notes


def natural_order(name: str) -> list[tuple[str, int]]:
    """Returns a sort key that puts part-2 before part-10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,99})", name)]


def _check_choice(chosen: dict[str, list[str]], names: Sequence[str]) -> None:
    counts = collections.Counter(names)
    for field in _USUAL_NAMES:
        columns, setting = chosen.get(field, []), _SETTINGS.get(field)
        if not columns and field in ("observations", "actions"):
            raise DatasetError(
                f"Found no {field} among {_listed(names)}. Name them with --{setting}."
            )
        if len(columns) > 1 and field not in VECTOR_FIELDS:
            cure = f"Name one with --{setting}." if setting else "Rename all but one."
            raise DatasetError(f"Each of {_listed(columns)} could hold the {field}. {cure}")
        if twice := [name for name in columns if counts[name] > 1]:
            raise DatasetError(f"Two columns are called {twice[0]!r}. Rename one.")


def _side_columns(
    names: Sequence[str], unused: list[str], config: DatasetConfig
) -> dict[str, list[str]]:
    """Finds the columns of action masks, times and hints."""
    found = {}
    if not config.action_mask_columns:
        found["action_masks"] = _by_number(_like(_ACTION_MASK, unused))
    elif config.action_mask_columns != NONE:
        found["action_masks"] = _matching(names, config.action_mask_columns, "action_mask_columns")
    if config.time_column:
        found["times"] = _matching(names, config.time_column, "time_column")
        if len(found["times"]) > 2:
            raise DatasetError(
                f"Each of {_listed(found['times'])} could hold the time. Name one with "
                "--time_column, or a date and a time of day."
            )

    def first(pattern: str) -> list[str]:
        return _like(pattern, unused)[:1]

    if not (config.legacy or config.episode_column):
        found["units"] = first(_UNIT)
    if not (config.legacy or config.time_column):
        in_two = first("date") + first("time|hour")
        alone = [name for word in ("date", "time", "day") for name in first(_CLOCK.format(word))]
        found["clock"] = first(_TIMESTAMP) or (in_two if len(in_two) == 2 else alone[:1])
        found["steps"] = first(_STEP) or first("t")
    return {field: columns for field, columns in found.items() if columns}


@functools.lru_cache(2**15)  # each name is tried for each field
def _plain(name: str) -> str:
    """Returns a name in lower case, with single underscores between its words."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _like(pattern: str, names: Sequence[str]) -> list[str]:
    matches = re.compile(pattern).fullmatch
    return [name for name in names if matches(_plain(name))]


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    excluded = set(others)
    return [name for name in names if name not in excluded]


def _unused(names: Sequence[str], chosen: dict[str, list[str]]) -> list[str]:
    return _without(names, names_of(chosen, list(chosen)))


def _matching(names: Sequence[str], patterns: str, setting: str) -> list[str]:
    """Returns the names that a flag selects: by equality, as shell patterns, or as an object."""
    found: list[str] = []
    by_lower_case = collections.defaultdict(list)
    for name in names:
        by_lower_case[name.lower()].append(name)
    for pattern in _split(patterns, names):
        lower = pattern.lower()
        matches = (
            by_lower_case.get(lower)  # first, as a shell pattern misreads "speed [m/s]"
            or [name for name in names if fnmatch.fnmatchcase(name.lower(), lower)]
            or [name for name in names if name.lower().startswith(f"{lower}.")]
        )
        if not matches:
            raise DatasetError(
                f"{setting} names {pattern!r}, which is not among {_listed(names)}."
                f"{did_you_mean(pattern, names)}"
            )
        found += _by_number(matches)
    return list(dict.fromkeys(found))


def _split(patterns: str, names: Sequence[str]) -> list[str]:
    """Splits a flag at each comma, except those inside a name such as "Vibration, mm/s"."""
    if patterns in names:
        return [patterns]
    whole = {name.lower() for name in names if "," in name}
    pieces, found = patterns.split(","), []
    while pieces:
        lengths = range(len(pieces), 1, -1) if whole else ()
        length = next((n for n in lengths if ",".join(pieces[:n]).strip().lower() in whole), 1)
        found.append(",".join(pieces[:length]).strip())
        pieces = pieces[length:]
    return found


def _usual(field: str, names: Sequence[str]) -> list[str]:
    """Returns the names that are usual for a field. Those of a vector only begin with one."""
    whole = _like(_USUAL_NAMES[field], names)
    if field not in VECTOR_FIELDS:
        return whole
    pattern = rf"(?:{_USUAL_NAMES[field]})(?=$|_|\d)"
    if field == "next_observations":
        pattern += rf"|({_OBSERVATION})(?=[_\d].*({_NEXT})|\d({_NEXT}))"
    stems = {
        name: match[0]
        for name in names
        if (match := re.match(pattern, _plain(name)))
        and not re.match(_ACTION_STATISTIC, _plain(name))
    }
    # A bare "obs" leaves RLlib's state_in_0 aside, but beside "obs.1" it may be one of several.
    if len(whole) == 1 and list(stems.values()).count(stems[whole[0]]) == 1:
        return whole
    if whole or len(set(stems.values())) > 1:
        raise DatasetError(
            f"Which of {_listed(list(stems))} are the {field}? Say by --{_SETTINGS[field]}."
        )
    return _by_number(list(stems))


def _by_number(names: list[str]) -> list[str]:
    """Sorts names that differ only in a number by it, as other tools put obs_10 before obs_2."""
    numbered = len({re.sub(r"\d+", "", _plain(name)) for name in names}) == 1
    return sorted(names, key=lambda name: natural_order(_plain(name))) if numbered else names


def _pair(current: list[str], following: list[str]) -> list[str]:
    """Returns the next column for each observation column, if the names say which that is."""
    by_name = {re.sub(_NEXT, "", _plain(name)): name for name in following}
    paired = by_name.keys() >= set(map(_plain, current))
    return [by_name[_plain(name)] for name in current] if paired else []


def _listed(names: Sequence[str]) -> str:
    return first_few([repr(name[:100]) for name in names], _MAX_LISTED) or "no columns"
