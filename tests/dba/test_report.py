"""`db report`."""

import os
import shlex
from contextlib import closing
from html.parser import HTMLParser
from itertools import repeat

import pytest

from loopx_sqlite import testing
from loopx_sqlite.cli.report.page import page
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.contract.store import Commit
from loopx_sqlite.dba.report import gathering as report
from loopx_sqlite.dba.report.timeline import Lane
from loopx_sqlite.dba.target import file_target, goal_target
from loopx_sqlite.sqlite import salvage
from tests.support.cli import call
from tests.support.goals import PROVIDERS, START, Project

HOSTILE = '"><script>alert(1)</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.texts.append(data)


def gather(path):
    target = file_target(path)
    try:
        return report.gather(target)
    finally:
        target.store.close()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return testing.build(tmp_path_factory.mktemp("report") / "sound.sqlite", 140)


@pytest.mark.parametrize(
    ("provider", "bytes_at_once"),
    [("sqlite", 1), ("sqlite", 10_000), *zip(PROVIDERS, repeat(1 << 20))],
)
def test_the_timeline_tells_each_holding_and_how_it_ended(
    tmp_path, provider, bytes_at_once, monkeypatch
):
    monkeypatch.setattr(salvage, "_STATE_BYTES_AT_ONCE", bytes_at_once)
    with Project(tmp_path, provider) as project:
        steps = [
            (0, lambda: project.acquire()),
            (100, lambda: project.renew(1)),
            (200, lambda: project.transfer(2, ttl_seconds=50)),
            (300, lambda: project.acquire(idempotency_key="second")),
            (400, lambda: project.release(4, idempotency_key="second")),
            (500, lambda: project.acquire(owner="agent-c")),
        ]
        for seconds, step in steps:
            project.clock.now = START + seconds
            step()
        monkeypatch.setattr("time.time", lambda: START + 550)
        target = goal_target(project.goal)
        holdings = report.gather(target).timeline.recent
        target.store.close()
    assert [(h.owner, h.start - START, h.end - START, h.renewals, h.ending) for h in holdings] == [
        ("agent-a", 0, 200, 1, "handed over"),
        ("agent-b", 200, 250, 0, "expired"),
        ("agent-a", 300, 400, 0, "released"),
        ("agent-c", 500, 550, 0, "live"),
    ]


def test_the_page_loads_nothing_and_stored_text_stays_text(tmp_path):
    lease = {"todo_id": HOSTILE, "owner": "a", "status": "active", "updated_at": "2020-01-01"}
    state = {
        "leases": [lease | {"expires_at": "9999-12-31"}, {"todo_id": 5, "version": []}, 7],
        "todos": [{"todo_id": HOSTILE, "text": f"{HOSTILE}\x1b\ud800"}],
    }
    commit = Commit(expected_revision=None, operation_id="one", projection=state)
    store = testing.build(tmp_path / "<b>.sqlite", [commit], goal_id=f"</title>{HOSTILE}")
    assert call("db", "report", "--path", store, "--to", tmp_path / "r.html").status == 0
    text = (tmp_path / "r.html").read_text()
    parsed = Page(text)
    assert HOSTILE in parsed.texts
    assert not parsed.tags & {"script", "img", "link", "b"}
    assert not {name for name, _ in parsed.attributes} & {"src", "href"}
    assert "url(" not in text
    assert "\x1b" not in text


def test_each_fault_comes_with_a_command_that_returns_it(sound, tmp_path):
    path = testing.copy(sound, tmp_path / "it's damaged.sqlite")
    testing.set_cell(path, "commits", "events", "[]", cursor=70)
    testing.set_cell(path, "head", "state_digest", "0" * 64)
    found = gather(path)
    assert [fault.cursor for fault in found.faults] == [70, 140]
    parsed = Page(page(found))
    for cursors in ("1 to 64: sound", "65 to 128: damaged", "129 to 140: damaged"):
        assert ("title", f"cursors {cursors}") in parsed.attributes
    commands = [shlex.split(t)[1:] for t in parsed.texts if t.startswith("loopx-sqlite db query")]
    assert [call("--format=json", *words).json["rows"][0][0] for words in commands] == [70, 140]


def test_a_fault_shows_its_stored_and_recomputed_digests_here_and_in_verify(sound, tmp_path):
    path = testing.copy(sound, tmp_path / "damaged.sqlite")
    with closing(testing.open_store(path)) as store:
        true, wrong = store.fingerprint(70), "0" * 64
    testing.set_cell(path, "commits", "commit_digest", wrong, cursor=70)

    assert {true, wrong} <= set(Page(page(gather(path))).texts)
    shown = f"commits.commit_digest at cursor 70:\n  stored      {wrong}\n  recomputed  {true}\n"
    assert shown in call("db", "verify", "--path", path).stdout
    (fault,) = call("db", "verify", "--path", path, "--format=json").json["faults"]
    assert fault["digests"] == [
        {"column": "commits.commit_digest", "stored": wrong, "recomputed": true}
    ]


@pytest.mark.parametrize("damaged", [None, 1, 40, 70])
def test_damage_is_hatched_even_if_no_proved_lease_comes_before_it(damaged, tmp_path):
    def commit(n):
        lease = {"todo_id": "t", "owner": "a", "status": "active", "expires_at": "2021-01-01"}
        state = {"leases": [lease | {"updated_at": f"2020-01-01T00:{n // 60:02}:{n % 60:02}Z"}]}
        return Commit(expected_revision=None, operation_id=f"op-{n}", projection=state)

    path = testing.build(tmp_path / "store.sqlite", list(map(commit, range(1, 141))))
    if damaged:
        testing.set_cell(path, "commits", "events", "[{}]", cursor=damaged)

    assert (("class", "track gaps") in Page(page(gather(path))).attributes) == bool(damaged)


@pytest.mark.parametrize("step", [11, pytest.param(1, marks=pytest.mark.soak)])
@pytest.mark.parametrize("suffix", ["sqlite", "json"])
def test_the_report_agrees_with_verify_on_damaged_stores(tmp_path, suffix, step):
    original = testing.build(tmp_path / f"original.{suffix}", 70)
    for number, damage in enumerate(testing.damages(original, [1, 30, 65])[::step]):
        path = testing.copy(original, tmp_path / f"{number}.{suffix}")
        damage.apply(path)
        made = call("--format=json", "db", "report", "--path", path, "--to", f"{path}.html").json
        verified = call("--format=json", "db", "verify", "--path", path).json
        if "faults" in verified:
            assert made.get("fault_count") == len(verified["faults"]), (damage, made)
        else:
            assert made["error_code"] == verified["error_code"], damage


def test_a_rolled_back_goal_is_not_called_sound_and_shows_no_lease_as_live(tmp_path):
    with Project(tmp_path, real_time=True) as project:
        project.acquire()
        project.release(1)
        project.goal.close()
        testing.roll_back(project.store_path, 4)
        result = project.call("db report", "--to", tmp_path / "r.html", output="markdown")
    assert result.stdout.startswith("Rolled back")
    assert "live" not in Page((tmp_path / "r.html").read_text()).texts


def test_the_report_marks_the_commits_that_the_log_marks_as_lost(tmp_path):
    with Project(tmp_path) as project:
        project.acquire()
        for version in range(1, 5):
            project.clock.now += 10
            project.renew(version)
        for cursor in (5, 6):
            testing.delete_row(project.store_path, "commits", cursor)
        assert project.call("db repair --accept-loss --execute").status == 0

        log = project.call("db log", output="markdown").stdout.splitlines()
        made = project.call("db report", "--to", tmp_path / "r.html").json
        said = project.call("db report", "--to", tmp_path / "r.html", output="markdown").stdout

    assert [line.split()[0] for line in log if "(lost)" in line] == ["6", "5"]
    assert (made["sound"], made["lost_cursors"]) == (True, [["5", "6"]])
    assert "A repair gave up 2 commits as lost: cursors 5 to 6." in said
    marks = {("title", "cursors 1 to 9: lost"), ("class", "track gaps")}
    assert marks <= Page((tmp_path / "r.html").read_text()).attributes


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_damaged_goal_still_shows_the_holdings_that_prove(tmp_path, provider):
    with Project(tmp_path, provider) as project:
        project.acquire()
        project.release(1)
        project.goal.close()
        for damage in testing.damages(project.store_path, [2]):
            if damage.name.endswith(".events@2:altered"):
                damage.apply(project.store_path)
        with closing((target := goal_target(project.goal)).store):
            found = report.gather(target)

    assert (found.newest, found.proved_windows, found.damaged_windows) == (5, set(), {1})
    assert [(held.owner, held.ending) for held in found.timeline.recent] == [
        ("agent-a", "released")
    ]


def test_only_an_earlier_report_is_replaced(sound, tmp_path):
    store = testing.copy(sound, tmp_path / "store.html")
    other = testing.copy(sound, tmp_path / "other.html")
    os.link(store, tmp_path / "hard.html")
    os.symlink(store, tmp_path / "soft.html")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for to in (store, other, f"{store}-wal", tmp_path / "hard.html", tmp_path / "soft.html"):
        assert "invalid_destination" in call("db", "report", "--path", store, "--to", to).stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for _ in range(2):
        assert call("db", "report", "--path", store, "--to", tmp_path / "r.html").status == 0


def test_the_page_stays_small_however_long_the_history(sound):
    found = gather(sound)
    found.newest = 2**62
    found.faults = {Fault(70, "commit_missing", "commits"): "restore"}
    found.fault_counts["commit_missing"] = 10**6
    for number in range(50):
        lane = found.timeline.lanes[f"todo_{number}"] = Lane()
        for second in range(1000):
            lane.add(START + second, START + second + 1, f"agent-{second // 7 % 12}")
    assert len(page(found)) < 1 << 20
