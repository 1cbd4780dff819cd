"""`db report`."""

import os

import click

from loopx_sqlite.cli.base import Command, format_option, printable, respond
from loopx_sqlite.cli.db.target import open_target, target_options


@click.command("report", cls=Command)
@target_options
@click.option(
    "--to",
    metavar="FILE",
    default="store-report.html",
    show_default=True,
    help="The page to write. Only an earlier report is replaced.",
)
@format_option
def report_command(goal_id: str | None, path: str | None, to: str) -> None:
    """Audit a store, and write one self-contained HTML page about it.

    The page shows who held which Todo, the health of each window, and each fault beside the SQL
    that finds it. The command succeeds on a damaged store; `db verify` is the one that fails.

    \b
    Example:
      loopx-sqlite db report --goal-id example-goal --to report.html
    """
    from loopx_sqlite.cli.report.page import page, verdict
    from loopx_sqlite.dba.cursor_runs import runs_json
    from loopx_sqlite.dba.report import gathering as report

    to = os.path.abspath(to)
    with open_target(goal_id, path) as target:
        report.require_destination(to, target)  # Before an audit that may take minutes.
        found = report.gather(target)
        report.save(page(found), to, target)
    payload = {
        "ok": True,
        "report": to,
        "sound": found.is_sound,
        "commits": found.newest,
        "fault_count": found.fault_counts.total(),
        "lost_cursors": runs_json(found.lost),
    }
    respond(payload, lambda: f"{': '.join(verdict(found))}\nWrote {printable(to)}")
