"""Where a log's episodes end, and which of those ends are terminations and which truncations."""

import dataclasses
import itertools

import numpy as np

from tfrl.datasets.dataset import DatasetConfig, episode_lengths, row_blocks
from tfrl.datasets.tables.log import Log, name_rows

_FLAGS = {"dones", "terminals", "timeouts", "masks"}
_MIN_AT_A_LIMIT = 5  # episodes, where they are a minority and no limit is known


@dataclasses.dataclass
class Episodes:
    """Marks the logged rows that are terminal and that end an episode, with notes on inferences."""

    terminals: np.ndarray
    ends: np.ndarray
    notes: list[str]


def flagged_ends(log: Log) -> np.ndarray:
    """Marks the rows that any flag calls an episode's last."""
    fields = log.fields
    return _terminals(fields) | fields.get("dones", False) | fields.get("timeouts", False)


def settle_flags(log: Log, config: DatasetConfig) -> None:
    """Tells from the data what "done" means beside another flag, as libraries differ on that."""
    fields, flags = log.fields, log.fields.keys() & _FLAGS

    def read_as(meant: str, field: str) -> None:
        fields[meant], log.columns[meant] = fields.pop(field), log.columns.pop(field)

    if flags == {"dones", "terminals"} and not config.terminal_column:
        # In SCOPE-RL, "done" is any end, and "terminal" is the time limit.
        ends = fields["dones"] | fields["terminals"] | _marked_ends(fields)
        lengths, marked = episode_lengths(ends), fields["terminals"][ends]
        at_limit = np.array_equal(marked, lengths == lengths.max())
        if at_limit and marked.sum() > 1 and (fields["dones"][ends] & ~marked)[:-1].any():
            log.notes.append(
                f"{log.columns['terminals'][0]} marks exactly the longest episodes, so it is read "
                f"as the time limit, and any other {log.columns['dones'][0]} as the task's end. If "
                "it is the task's end, name it with terminal_column."
            )
            read_as("timeouts", "terminals")
    every_end = flags == {"dones", "timeouts"} and log.timeouts_mark_every_end
    if every_end and (fields["timeouts"] & ~fields["dones"])[:-1].any():
        read_as("terminals", "dones")  # which is then not a second mark of every end


def find_episodes(log: Log, limit: int | None, trust_flags: bool = False) -> Episodes:
    """Finds the episodes. `limit` ends them only where nothing in the log marks time limits.

    With `trust_flags`, exactly the rows that are flagged as terminal are taken to be so.
    """
    fields = log.fields
    terminals = _terminals(fields)
    flagged = terminals | fields.get("dones", False)
    notes = _hidden_terminals(log)
    if not trust_flags:
        strays = _stray_flags(log, flagged, notes)
        terminals, flagged = terminals & ~strays, flagged & ~strays
    ends = flagged | _marked_ends(fields) | fields.get("cuts", False)
    end_notes = _add_unmarked_ends(log, ends, limit)
    if limit == 1 and "next_observations" not in fields and not trust_flags:
        end_notes = [] if terminals.all() else ["With a limit of one step, every row is terminal."]
        terminals, ends = np.ones((2, len(log)), bool)
    return Episodes(terminals, ends, notes + end_notes)


def settle_time_limits(
    log: Log, episodes: Episodes, limit: int | None, config: DatasetConfig
) -> None:
    """Clears terminal flags that are a time limit's, and reports those that only look so.

    They are cleared with cut_at_time_limit, or if "done" is the only flag and the limit is known.
    """
    cut = config.cut_at_time_limit
    lasts = np.flatnonzero(episodes.ends)
    lengths, terminal = episode_lengths(episodes.ends), episodes.terminals[lasts]
    known = limit is not None and (terminal & (lengths == limit)).any()
    length = limit if limit and known else int(lengths.max())
    found = terminal & (lengths == length) & (length > 1)
    count = int(found.sum())
    # A task's own ends do not pile up at the greatest length.
    piled_up = count > max(len(lasts) / 2, 1) or (
        count >= _MIN_AT_A_LIMIT and count > 3 * (lengths == length - 1).sum()
    )
    suspect = (known or piled_up) and 2 * count > (lengths == length).sum()
    which = f"{count:,} of the {len(lasts):,} episodes are terminal after exactly {length:,} steps"
    if found.any() and known and log.fields.keys() & _FLAGS == {"dones"} and not config.legacy:
        episodes.terminals[lasts[found]] = False
        if not cut:
            episodes.notes.append(
                f"{log.columns['dones'][0]} at the limit of {length:,} steps is read as a timeout, "
                f"in {count:,} episodes. If the task itself ends there, name it with "
                "terminal_column."
            )
    elif cut and (known or suspect):
        episodes.terminals[lasts[found]] = False
        if not known:
            episodes.notes.append(f"{which}, which cut_at_time_limit takes for the time limit.")
    elif cut:
        episodes.notes.append(
            "cut_at_time_limit changed nothing, as no terminal rows were found at a time limit. "
            "If there are some, give the limit as max_episode_steps."
        )
    elif suspect:
        episodes.notes.append(
            f"{which}. If a time limit ended them, set cut_at_time_limit, or values will be too "
            "low near it."
        )


def cut_at_limit(ends: np.ndarray, limit: int) -> None:
    """Adds an end after every `limit` rows of an episode."""
    for before, last in itertools.pairwise([-1, *np.flatnonzero(ends)]):
        ends[before + limit : last : limit] = True


def continues(observations: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
    """Marks each row but the last if its next observation is the next row's observation."""
    before = next_observations.reshape(len(observations), -1)[:-1]
    after = observations.reshape(len(observations), -1)[1:]
    joined = np.empty(len(before), bool)
    for block in row_blocks(before):
        joined[block] = (before[block] == after[block]).all(axis=1)
        rest = block.start + np.flatnonzero(~joined[block])  # few, and the next test is slow
        gaps = np.isnan(before[rest]) | np.isnan(after[rest])  # that are yet to be filled
        joined[rest] = (gaps | np.isclose(before[rest], after[rest], atol=1e-6)).all(axis=1)
    return joined


def _terminals(fields: dict[str, np.ndarray]) -> np.ndarray:
    if "terminals" in fields:
        return fields["terminals"]
    if "masks" in fields:
        return ~fields["masks"]
    # "Done" covers time limits too.
    never = np.zeros(len(fields["observations"]), bool)
    return fields.get("dones", never) & ~fields.get("timeouts", never)


def _hidden_terminals(log: Log) -> list[str]:
    """Reports a "done" beside a mark of every end, which does not say where the task ended."""
    flags = log.fields.keys() & {"terminals", "masks", "dones"}
    if not (log.timeouts_mark_every_end and flags == {"dones"}):
        return []
    if not (log.fields["dones"] & log.fields["timeouts"]).any():
        return []
    [done], [mark] = log.columns["dones"], log.columns["timeouts"]
    return [
        f"Rows with both {done} and {mark} are taken to be cut, not terminal. If {done} means "
        "that the task itself ended, name it with terminal_column."
    ]


def _stray_flags(log: Log, flagged: np.ndarray, notes: list[str]) -> np.ndarray:
    """Marks the flagged rows that the log's other marks put inside an episode, and adds a note."""
    fields, none = log.fields, np.zeros_like(flagged)
    sources: list[str] = [field for field in ("starts", "episodes") if field in fields]
    if log.timeouts_mark_every_end:
        sources.append("timeouts")
    marks = _marked_ends(fields)
    if not sources or (sources == ["episodes"] and not marks[:-1].any()):
        return none
    if sources == ["episodes"]:  # each file may count its episodes anew
        lasts = log.file_ends()
        marks[lasts] |= flagged[lasts]
    inside = flagged & ~marks
    if not inside.any():
        return none
    if sources == ["episodes"]:
        # An id may be a machine's, with many episodes. Then flags are not just held to its end.
        held = flagged[1:][inside[:-1]].all()
        marks_decide = held and not flagged.all()
    else:
        # Marks that are fewer than the flags, and never meet one, are of time limits alone.
        marks_decide = (flagged & marks)[:-1].any() or inside.sum() <= marks.sum()
    names = " and ".join(log.columns[field][0] for field in sources)
    found = f"Terminal flags stand inside the episodes of {names}"
    rows = name_rows(log.logged_rows(np.flatnonzero(inside)))
    if marks_decide:
        notes.append(f"{found}, and are ignored, in {rows}.")
        return inside
    if not flagged.all():  # else they are one-step decisions, with the id of whom they were for
        notes.append(f"{found}, and each is taken to end an episode, in {rows}.")
    return none


def _marked_ends(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Marks the ends that timeouts, start flags and episode ids show, and the log's last row."""
    ends = np.zeros(len(fields["observations"]), bool) | fields.get("timeouts", False)
    ends[-1] = True
    if "starts" in fields:
        ends[:-1] |= fields["starts"][1:]
    if "episodes" in fields:
        ends[:-1] |= fields["episodes"][1:] != fields["episodes"][:-1]
    return ends


def _add_unmarked_ends(log: Log, ends: np.ndarray, limit: int | None) -> list[str]:
    """Adds the ends that files, next observations or the time limit imply, and returns notes."""
    fields = log.fields
    notes = []
    if (ids := fields.get("episodes")) is not None:
        stretches = ids[np.r_[True, ids[1:] != ids[:-1]]]
        if len(stretches) == 1:  # each file may count its episodes anew
            ends[log.file_ends()] = True
        elif len(stretches) > len(set(stretches)):
            notes.append(
                "Some episode ids come back after others. Each unbroken stretch is taken as an "
                "episode; if episodes are interleaved, give --time_column or sort the rows."
            )
    marked = fields.keys() & {"timeouts", "starts", "episodes"}
    if not marked and not ("dones" in fields and fields.keys() & {"terminals", "masks"}):
        how = _infer_ends(log, ends, limit)
        is_one_stream = "times" in fields and not ends[:-1].any()  # whose times show no break
        if "cuts" not in fields and not is_one_stream:
            notes.append(f"Nothing marks time limits, so {how}.")
    return notes + _end_or_join_files(log, ends)


def _end_or_join_files(log: Log, ends: np.ndarray) -> list[str]:
    """Decides whether a file that stops inside an episode is a shard or a broken-off recording."""
    fields = log.fields
    lasts = log.file_ends()[~ends[log.file_ends()]]
    if "next_observations" in fields:
        for last in lasts:
            pair = slice(last, last + 2)
            [joined] = continues(fields["observations"][pair], fields["next_observations"][pair])
            ends[last] = not joined
    elif lasts.size and not fields.keys() & {"times", "clock", "steps"}:
        return [
            f"{lasts.size:,} of the files stop inside an episode, which is taken to go on in the "
            "next file. If it does not, mark their last rows as timeouts."
        ]
    return []


def _infer_ends(log: Log, ends: np.ndarray, limit: int | None) -> str:
    """Adds to `ends` by the best evidence that there is, and says how."""
    fields, flagged = log.fields, int(ends.sum())
    if "next_observations" in fields:
        ends[:-1] |= ~continues(fields["observations"], fields["next_observations"])
        added = f"{ends.sum() - flagged:,} ends were inferred"
        return f"{added}, where a next observation is not the next row's"
    ends[log.file_ends()] = True
    if limit:
        cut_at_limit(ends, limit)
        return f"{ends.sum() - flagged:,} ends were inferred, from a limit of {limit:,} steps"
    return "episodes end only at terminal rows and with a file. If not so, set max_episode_steps"
