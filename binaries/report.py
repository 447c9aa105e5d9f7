"""Compares a folder of runs: curves, final scores and intervals, as one page with its files.

python -m binaries.report --save_dir=runs --output=report
"""

import dataclasses
from pathlib import Path

from tfrl.commands import cli
from tfrl.config.fields import option, section
from tfrl.config.flags import parse_sections
from tfrl.errors import needs_extra


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportFlags:
    """Report"""

    save_dir: str = option("runs", "Compare the runs in this folder, at any depth.")
    output: str = option("report", "Write to this folder. An earlier report there is replaced.")


SECTIONS = [ReportFlags]


def main(argv: list[str]) -> None:
    flags = section(ReportFlags, parse_sections(argv, __doc__, SECTIONS))
    with needs_extra("report", "A report"):
        from tfrl.studies.report import decision_pages, write_report

    page = write_report(Path(flags.save_dir).expanduser(), Path(flags.output).expanduser())
    print(f"Wrote {page}, with its figures and tables beside it.")
    for decision in decision_pages(page.parent):
        print(f"Wrote {decision}, one page with the verdict on a policy.")


if __name__ == "__main__":
    cli.run(main, tensorflow=False)
