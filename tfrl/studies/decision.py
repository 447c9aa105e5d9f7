"""One page for whoever decides on a policy: what a log says of it, in words and two pictures."""

import json
import logging
from html import escape
from pathlib import Path
from typing import Any

from tfrl.errors import RunFolderError
from tfrl.eval.offline.verdict import Estimate
from tfrl.files import check_version
from tfrl.runs.summary import ESTIMATE_FILE

_STYLE = """<style>
body { max-width: 760px; }
h1 { font-size: 1.5em; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 1.6em 16px 0.3em; }
p { margin-block: 0.4em; }
div { margin-top: 0.8em; }
table { width: 100%; }
th { white-space: normal; }
.l { width: 26%; }
td:last-child { color: inherit; }
li { margin-bottom: 0.3em; }
section { padding: 12px 16px; margin-top: 1em; border-left: 6px solid; break-inside: avoid; }
section b { display: block; font-size: 1.5em; }
section p { color: #222; }
.better { color: #17663a; background: #e9f6ee; }
.worse { color: #a3261b; background: #fcecea; }
.unclear { color: #7a5600; background: #fdf5dd; }
.plot { width: 30%; min-width: 50px; }
@media (max-width: 480px) { th, td { padding-inline: 4px; } .plot { padding-inline: 8px; } }
svg { display: block; width: 100%; overflow: visible; stroke-width: 3; }
.zero { stroke: #555; stroke-width: 1; stroke-dasharray: 3; }
</style>"""
_LOG, _POLICY = "#9aa3ad", "#1f5fa8"
_MOST_ACTIONS = 10


def read_estimate(run_dir: Path) -> Estimate | None:
    """The run's last estimate, if it has one. One that cannot be read is named and left out."""
    if not (path := run_dir / ESTIMATE_FILE).is_file():
        return None
    try:
        kept = json.loads(path.read_bytes())
        check_version(kept["format_version"], path)
        return Estimate(**kept["estimate"])
    except (OSError, ValueError, KeyError, TypeError, RunFolderError) as error:
        logging.getLogger(__name__).warning(f"Leaving out {path}: {error}")
        return None


def decision_page(found: Estimate, run_name: str) -> str:
    """All of the page after its head."""
    details, title = found.details, "Is the policy better than today's practice?"
    source = f" on {details['dataset']}" if details["dataset"] else ""
    rows = [
        ("Today's practice", found.logged, found.logged_low, found.logged_high),
        ("The policy", found.value, found.low, found.high),
    ]
    gains = [(name[0].upper() + name[1:], *x["gain"]) for name, x in details["estimators"].items()]
    warnings = "".join(f"<li>{escape(each)}</li>" for each in found.warnings)
    tested = "".join(f"<li>{escape(each)}</li>" for each in found.assumptions())
    return f"""{_STYLE}
<title>{escape(title)}</title>
<h1>{escape(title)}</h1>
<p>{escape(f"The policy of step {details['step']:,} of {run_name}, estimated{source}.")}</p>
<section class="{escape(found.verdict)}"><b>{escape(found.verdict.capitalize())}</b>
<p>{escape(found.sentence)}</p></section>
<h2>Estimates</h2>
<p>{escape(found.basis())}. A return adds up an episode's rewards, and the discount makes later
ones count for less. Each bar is the range in which the true figure is likely to lie.</p>
{_intervals(found, "Return", rows, zero=False)}
{_intervals(found, "Gain, by method", gains, zero=True)}
<p>The verdict goes by the first method. The dashed line marks no gain.</p>
<h2>Where the policy differs from practice</h2>
<p>It acts otherwise in {details["differ"]:.0%} of the logged steps.</p>
{_actions(details)}
{_segments(details)}
{f"<h2>Assumptions that were tested</h2><ul>{tested}</ul>" if tested else ""}
<h2>Warnings</h2>
{f"<ul>{warnings}</ul>" if warnings else "<p>There are none.</p>"}
<h2>What this rests on</h2>
<p>{escape(" ".join(found.notes()[:-2]))}</p>
<p>No log can show the effect of actions that were never tried, or of anything that swayed the
logged choices but is not among the observations. Only a trial settles those.</p>
"""


def _table(head: list[str], rows: list[list[str]], plot: bool = False) -> str:
    """The cells are HTML."""
    kinds = ["l", *["r"] * (len(head) - 1 - plot), *["plot"] * plot]

    def line(cells: list[str], tag: str) -> str:
        pairs = zip(kinds, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} class="{k}">{cell}</{tag}>' for k, cell in pairs) + "</tr>"

    return f"<div><table>{line(head, 'th')}{''.join(line(row, 'td') for row in rows)}</table></div>"


def _intervals(found: Estimate, heading: str, rows: list[Any], zero: bool) -> str:
    ends = [number for row in rows for number in row[1:]] + [0.0] * zero
    start, width = min(ends), (max(ends) - min(ends)) or 1.0

    def at(number: float) -> str:
        return f"{100 * (number - start) / width:.1f}%"

    lines = []
    for name, value, low, high in rows:
        colour = _LOG if name == rows[0][0] and not zero else _POLICY
        marks = f'<line x1="{at(low)}" x2="{at(high)}" y1="10" y2="10" stroke="{colour}"/>'
        marks += f'<circle cx="{at(value)}" cy="10" r="5" fill="{colour}"/>'
        marks += f'<line x1="{at(0)}" x2="{at(0)}" y1="-5" y2="25" class="zero"/>' * zero
        figures = found.number(value), f"{found.number(low)} to {found.number(high)}"
        lines.append([escape(name), *figures, f'<svg height="20" aria-hidden="true">{marks}</svg>'])
    return _table([heading, "Estimate", "Range", ""], lines, plot=True)


def _actions(details: dict[str, Any]) -> str:
    actions = details["actions"]
    if not details["propensities"]:
        rows = [[escape(x["name"]), f"{x['log']:.4g}", f"{x['policy']:.4g}"] for x in actions]
        return _table(["Mean action", "Practice", "Policy"], rows[:_MOST_ACTIONS])
    rows = []
    for each in sorted(actions, key=lambda each: -each["log"] - each["policy"])[:_MOST_ACTIONS]:
        bars = "".join(
            f'<rect y="{y}" height="8" width="{each[who]:.1%}" fill="{colour}"/>'
            for y, who, colour in [(1, "log", _LOG), (11, "policy", _POLICY)]
        )
        shares = f"{each['log']:.0%}", f"{each['policy']:.0%}"
        rows.append(
            [escape(each["name"]), *shares, f'<svg height="20" aria-hidden="true">{bars}</svg>']
        )
    head = [
        f'Practice <span style="color:{_LOG}">&#9632;</span>',
        f'Policy <span style="color:{_POLICY}">&#9632;</span>',
    ]
    return _table(["Share of steps", *head, ""], rows, plot=True)


def _segments(details: dict[str, Any]) -> str:
    form, what = (
        (".0%", "chooses {} in {} of steps")
        if details["propensities"]
        else (".4g", "sets {} to {} on average")
    )
    items = [
        f"Where {x['where']} ({x['share']:.0%} of steps), it "
        f"{what.format(x['action'], format(x['policy'], form))}, against {x['log']:{form}} today."
        for x in details["segments"]
    ]
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>" if items else ""
