"""The script and the crontab of docs/health.md work as printed, in cron's bare environment."""

import re
import subprocess
import sys
from pathlib import Path

from loopx_sqlite import testing
from tests.support import cli

PAGE = Path(__file__).parents[3] / "docs" / "health.md"
SCRIPT, CRONTAB = re.findall(
    r"^```\w+\n(.*?)^```$",
    PAGE.read_text().partition("## On a schedule")[2].partition("\n## ")[0],
    re.MULTILINE | re.DOTALL,
)


class Host:
    """The page's host, with its own directories moved under `root`."""

    def __init__(self, root):
        self.root = root
        crontab = re.sub(r"/home/agent|/usr/local|/srv|/var/lib", rf"{root}\g<0>", CRONTAB)
        self.variables = dict(re.findall(r"^(\w+)=(.*)", crontab, re.MULTILINE))
        self.jobs = re.findall(r"^(?:[\d*]+ +){5}(.*)", crontab, re.MULTILINE)
        self.textfiles = root / "var/lib/node_exporter/textfile"
        programs, scripts = root / "home/agent/.local/bin", root / "usr/local/bin"
        for directory in (self.textfiles, programs, scripts):
            directory.mkdir(parents=True)
        (programs / "loopx-sqlite").symlink_to(Path(sys.executable).with_name("loopx-sqlite"))
        (scripts / "goal-health").write_text(SCRIPT)

    def mail_from(self, job):
        """Cron mails whatever a job prints."""
        assert "%" not in job  # Cron would end the command there.
        home = self.root / "home/agent"
        done = subprocess.run(
            ["/bin/sh", "-c", job],
            cwd=home,
            env={"HOME": str(home), **self.variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return done.stdout + done.stderr

    def metrics(self):
        [file] = self.textfiles.iterdir()
        assert file.name == "example-goal.prom"
        return file.read_text()


def test_the_jobs_are_silent_for_a_sound_goal_and_report_a_damaged_one(tmp_path):
    host = Host(tmp_path)
    every_minute, every_night = host.jobs
    registry = tmp_path / "srv/project/.loopx/registry.json"
    init = ("goal", "init", "--goal-id", "example-goal", "--format", "json")
    store = cli.call("--registry", registry, *init).json["store_path"]

    assert (host.mail_from(every_minute), host.mail_from(every_night)) == ("", "")
    assert 'loopx_goal_health{goal_id="example-goal"} 0\n' in host.metrics()

    testing.set_cell(store, "commits", "receipts", "[]", 1)

    assert host.mail_from(every_minute) == ""
    assert 'loopx_goal_health{goal_id="example-goal"} 2\n' in host.metrics()
    assert host.mail_from(every_night).startswith(f"Damaged: 1 fault in {store}")
