"""Which of a source's columns or keys hold which field."""

import collections
import fnmatch
import functools
import re
import shlex
from collections.abc import Sequence

from tfrl.datasets.dataset import DatasetConfig
from tfrl.errors import DatasetError, did_you_mean

_SEEN = "observations?|obs|states?"
# Each field's usual names, as patterns for what `_plain` gives, and the setting that names others.
_FIELDS = {
    "next_observations": (
        rf"(next|new)_?({_SEEN})|({_SEEN})_?(next|tp1|prime)",
        "next_observation_columns",
    ),
    "observations": (_SEEN, "observation_columns"),
    "actions": ("actions?|acts?", "action_columns"),
    "rewards": ("rewards?|rews?", "reward_column"),
    "terminals": (
        "terminals?|terminateds?|terminations?|is_terminal|is_terminated",
        "terminal_column",
    ),
    "timeouts": (
        "time_?outs?|(is_|timelimit_)?truncateds?|truncations?|episode_terminals|episode_ends?|is_last",
        "timeout_column",
    ),
    "episodes": (
        "(episodes?|eps?|trajectory|traj)_?(ids?|index|idx|number|num|no)?",
        "episode_column",
    ),
    "propensities": (
        "propensity(_score)?|propensities|p_?score|act(ion)?_prob(ability)?",
        "propensity_column",
    ),
    "dones": ("(is_)?dones?(_float)?", ""),
    "masks": ("masks", ""),  # jaxrl's: 0 where the task ended
    "starts": ("episode_starts?|is_first", ""),
}
_MOST_LISTED = 30
NONE = "none"  # as the columns of a mask or of propensities, reads none
_NO_PROPENSITIES = ("propensities", NONE)
VECTOR_FIELDS = ("observations", "next_observations", "actions")
_NEXT = "^new_?|^next_?|_(next|prime|tp1)(?=$|_)"
_EVERY_END = re.compile("episode_terminals|episode_ends?|is_last")
_ABOUT_A_VALUE = re.compile(
    r".*_(pad|padded|padding|mask|(in)?valid|missing|imputed|is_?nan|is_?null)"
)
_ABOUT_ACTIONS = re.compile("act[a-z]*_(log_?p|prob|mask|dist)")
_MASK = re.compile(r"act(ion)?s?_masks?(_.+|\d+)?")
_STAMP = re.compile(
    r"((event|log|record)_)?(date_?time|(date_?)?time_?stamp|ts)(_(s|ms|utc))?"
    r"|(created|recorded|logged)_at"
)
_CLOCK = "((event|log|record)_)?{}(_(s|ms|utc))?"
_STEP = re.compile(r"((time|episode|env)_?)?step(_?(id|index|idx|number|num|no|count))?")
_UNIT = re.compile(
    "(customer|client|user|patient|subject|participant|person|member|account|subscriber|student"
    "|visitor|player|household|unit|machine|device|vehicle|asset)_?(id|uuid|key|number|num|no)?"
)
HINTS = ("clock", "steps", "units")  # found by name alone, so used only if their values fit


def choose_columns(names: Sequence[str], config: DatasetConfig) -> dict[str, list[str]]:
    """The names that make up each field. Fields that the source lacks are left out.

    "times" is the column that the user named to sort by. See also `HINTS`.
    """
    chosen = {
        field: _matching(names, patterns, setting)
        for field, (_, setting) in _FIELDS.items()
        if (patterns := getattr(config, setting, "")) and (field, patterns) != _NO_PROPENSITIES
    }
    if named := chosen.get("observations"):
        # 'state_*' also matches state_x_next.
        later = chosen.get("next_observations") or _usual("next_observations", named)
        others = set(named) - set(later)
        if _pair(current := [name for name in named if name in others], later):
            chosen["observations"] = current
    for field in _FIELDS:
        taken = {name for columns in chosen.values() for name in columns}
        free = [name for name in names if name not in taken] if _FIELDS[field][0] else []
        if not getattr(config, _FIELDS[field][1], "") and (found := _usual(field, free)):
            chosen[field] = found
    counts = collections.Counter(names)
    for field, (_, setting) in _FIELDS.items():
        columns = chosen.get(field, [])
        if not columns and field in ("observations", "actions"):
            raise DatasetError(
                f"Found no {field} among {_listed(names)}. Name them with --{setting}."
            )
        if len(columns) > 1 and field not in VECTOR_FIELDS:
            cure = f"Name one with --{setting}." if setting else "Rename all but one."
            raise DatasetError(f"Each of {_listed(columns)} could hold the {field}. {cure}")
        if twice := [name for name in columns if counts[name] > 1]:
            raise DatasetError(f"Two columns are called {twice[0]!r}. Rename one.")
    if following := chosen.get("next_observations"):
        chosen["next_observations"] = _pair(chosen["observations"], following) or following
    chosen = {field: chosen[field] for field in _FIELDS if field in chosen}
    return chosen | _side_columns(names, chosen, config)


def category_names(columns: dict[str, list[str]], config: DatasetConfig) -> set[str]:
    """The columns that are declared to hold labels, whatever those look like."""
    if not config.category_columns:
        return set()
    seen, following = columns["observations"], columns.get("next_observations", [])
    named = _matching(seen + columns["actions"], config.category_columns, "category_columns")
    return {*named, *(later for now, later in zip(seen, following, strict=False) if now in named)}


def _side_columns(
    names: Sequence[str], chosen: dict[str, list[str]], config: DatasetConfig
) -> dict[str, list[str]]:
    taken = {name for columns in chosen.values() for name in columns}
    free = [name for name in names if name not in taken]
    found = {"action_masks": _by_number([name for name in free if _MASK.fullmatch(_plain(name))])}
    if config.action_mask_columns == NONE:
        del found["action_masks"]
    elif config.action_mask_columns:
        found["action_masks"] = _matching(names, config.action_mask_columns, "action_mask_columns")
    if config.time_column:
        found["times"] = _matching(names, config.time_column, "time_column")
        if len(found["times"]) > 2:
            raise DatasetError(
                f"Each of {_listed(found['times'])} could hold the time. Name one with "
                "--time_column, or a date and a time of day."
            )
    if config.reading_version > 1:
        found |= _hints(free, config)
    return {field: columns for field, columns in found.items() if columns}


def _hints(names: Sequence[str], config: DatasetConfig) -> dict[str, list[str]]:
    def like(pattern: str | re.Pattern[str]) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, _plain(name))][:1]

    found = {} if config.episode_column else {"units": like(_UNIT)}
    if not config.time_column:
        in_two = like("date") + like("time|hour")
        alone = [name for word in ("date", "time", "day") for name in like(_CLOCK.format(word))]
        found["clock"] = like(_STAMP) or (in_two if len(in_two) == 2 else alone[:1])
        found["steps"] = like(_STEP) or like("t")
    return found


def names_a_unit(name: str) -> bool:
    """Whether a column is called as the id of a customer, a machine or the like is."""
    return bool(_UNIT.fullmatch(_plain(name)))


def names_an_episode(name: str) -> bool:
    """Whether a column has one of the usual names of an episode's id."""
    return bool(_usual("episodes", [name]))


def is_named(name: str, patterns: str) -> bool:
    """Whether a flag's list has this very name."""
    return name.lower() in map(str.lower, _split(patterns, [name]))


def marks_every_end(columns: dict[str, list[str]], config: DatasetConfig) -> bool:
    """Whether the timeouts were found under a name that stands for the end of any episode."""
    names = [] if config.timeout_column else columns.get("timeouts", [])
    return any(_EVERY_END.fullmatch(_plain(name)) for name in names)


def flag_notes(columns: dict[str, list[str]], config: DatasetConfig) -> list[str]:
    """Reports columns that only say whether a value is real, and came in by its stem."""
    notes = []
    for field in ("observations", "actions"):
        names, setting = columns.get(field, []), _FIELDS[field][1]
        flags = [name for name in names if _ABOUT_A_VALUE.fullmatch(_plain(name))]
        if flags and len(flags) < len(names) and not getattr(config, setting):
            others = [name for name in names if not _ABOUT_A_VALUE.fullmatch(_plain(name))]
            example = shlex.quote(",".join(others)) if len(others) <= _MOST_LISTED else "..."
            notes.append(
                f"The {field} include {_listed(flags)}, which by name are flags about other "
                f"columns. To leave them out, name the others: --{setting}={example}"
            )
    return notes


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key that puts part-2 before part-10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,99})", name)]


@functools.lru_cache(2**15)  # each name is tried for each field
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _matching(names: Sequence[str], patterns: str, setting: str) -> list[str]:
    found: list[str] = []
    by_lower_case = collections.defaultdict(list)
    for name in names:
        by_lower_case[name.lower()].append(name)
    for pattern in _split(patterns, names):
        # Equality first, for names such as "speed [m/s]" that a shell pattern misreads.
        matches = by_lower_case.get(pattern.lower()) or [
            name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())
        ]
        matches = matches or [n for n in names if n.lower().startswith(f"{pattern.lower()}.")]
        if not matches:
            raise DatasetError(
                f"{setting} names {pattern!r}, which is not among {_listed(names)}."
                f"{did_you_mean(pattern, names)}"
            )
        found += _by_number(matches)
    return list(dict.fromkeys(found))


def _split(patterns: str, names: Sequence[str]) -> list[str]:
    """At each comma, except those inside a name such as "Vibration, mm/s"."""
    whole = {name.lower() for name in names if "," in name}
    pieces, found = patterns.split(","), []
    while pieces:
        lengths = range(len(pieces), 1, -1) if whole else ()
        length = next((n for n in lengths if ",".join(pieces[:n]).strip().lower() in whole), 1)
        found.append(",".join(pieces[:length]).strip())
        pieces = pieces[length:]
    return [patterns] if patterns in names else found


def _usual(field: str, names: Sequence[str]) -> list[str]:
    stem, setting = _FIELDS[field]
    whole = [name for name in names if re.fullmatch(stem, _plain(name))]
    if field not in VECTOR_FIELDS:
        return whole
    pattern = rf"(?:{stem})(?=$|_|\d)"
    if field == "next_observations":
        pattern += rf"|({_SEEN})(?=[_\d].*({_NEXT})|\d({_NEXT}))"
    stems = {
        name: match[0]
        for name in names
        if (match := re.match(pattern, _plain(name))) and not _ABOUT_ACTIONS.match(_plain(name))
    }
    # A bare "obs" leaves RLlib's state_in_0 aside, but beside "obs.1" it may be one of several.
    if len(whole) == 1 and list(stems.values()).count(stems[whole[0]]) == 1:
        return whole
    if whole or len(set(stems.values())) > 1:
        raise DatasetError(f"Which of {_listed(list(stems))} are the {field}? Say by --{setting}.")
    return _by_number(list(stems))


def _by_number(names: list[str]) -> list[str]:
    """Names that differ only in a number go by it, as tools sort obs_10 before obs_2."""
    numbered = len({re.sub(r"\d+", "", _plain(name)) for name in names}) == 1
    return sorted(names, key=lambda name: natural_order(_plain(name))) if numbered else names


def _pair(current: list[str], following: list[str]) -> list[str]:
    """Each observation column's next one, where names say which that is."""
    by_name = {re.sub(_NEXT, "", _plain(name)): name for name in following}
    paired = by_name.keys() >= set(map(_plain, current))
    return [by_name[_plain(name)] for name in current] if paired else []


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(repr(name[:100]) for name in names[:_MOST_LISTED])
    return listed + (", ..." if len(names) > _MOST_LISTED else "") or "no columns"
