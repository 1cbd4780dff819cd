"""Going through a window that failed its proof, one commit at a time, to find what is damaged.

A failed proof shows only that two things disagree. But a state has several sources (its delta, a
checkpoint, the head, a backup) and several digests (its commit's two, and its child's link). Once
any source reproduces a digest, the state is known, and every cell can be judged against it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.deltas import checkpoint_of
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.audit.findings import (
    REBUILD_FILE,
    Finding,
    Mend,
    put_commit,
    put_state,
    type_faults,
)
from loopx_sqlite.sqlite.audit.losses import Losses
from loopx_sqlite.sqlite.audit.raw_store import CommitRow, RawStore, StateRow, Unreadable, digest_of
from loopx_sqlite.sqlite.audit.scratch import Scratch, delta_between
from loopx_sqlite.sqlite.audit.survey import Survey

_BODY = ("operation_id", "events", "receipts")  # With the state, what the commit digest covers.
_WHOLE_ROW = ""  # In place of a column, if there is no telling which one is damaged.
_STRAYS_TRIED = 16


class _State(NamedTuple):
    text: bytes
    """If not proved, the best guess: a later delta may overwrite what is wrong with it."""
    is_proved: bool
    digest: bytes | None
    """If not proved, the one that is stored."""

    @classmethod
    def proved(cls, text: bytes) -> "_State":
        return cls(text, True, digest_of(text))

    @property
    def if_proved(self) -> bytes | None:
        return self.text if self.is_proved else None


class _Gap(NamedTuple):
    fault: str
    is_mendable: bool


class Diagnosis:
    def __init__(
        self,
        store: RawStore,
        survey: Survey,
        backup: RawStore | None,
        witnessed: tuple[int, str] | None,
        losses: Losses,
    ) -> None:
        self._store, self._survey, self._backup = store, survey, backup
        self._witnessed, self._losses = witnessed, losses
        self._scratch = Scratch(survey.identity)
        self._parent = _State(b"{}", True, None)
        self._gaps: dict[str, _Gap] = {}
        """By table, the run of lost rows that `cursor` is in."""
        self._gap_end, self._backup_fills_gap = 0, False
        self.cursor = 0
        """The last commit that was examined."""
        self.ended_sound = True
        self.reclaimed_strays: set[int] = set()
        """The stray rows that turned out to be missing commits."""
        self.doubtful_ids: set[int] = set()
        """The commits whose operation id may be damaged, which the index is not to blame for."""

    def of_commits(self, start: int, last: int) -> Iterator[Finding]:
        """Those after `start`: the last commit that was examined, or else a sound checkpoint."""
        if start != self.cursor:
            if (checkpoint := self._store.checkpoint(start)) and checkpoint.projection:
                self._parent = _State(checkpoint.projection, True, checkpoint.digest)
            self.cursor = start
            self._gaps.clear()
        while self.cursor < last:
            self.cursor += 1
            findings = self._diagnose(self.cursor)
            self.ended_sound = self._parent.is_proved and not findings
            yield from findings
            if "commits" in self._gaps and not self._gaps["commits"].is_mendable:
                yield from self._skip_gap()

    def _diagnose(self, cursor: int) -> list[Finding]:
        is_checkpoint, is_newest = cursor == checkpoint_of(cursor), cursor == self._survey.newest
        copies = [
            self._store.checkpoint(cursor) if is_checkpoint else None,
            self._survey.head if is_newest else None,
        ]
        if is_checkpoint and self._backup:
            copies.append(self._backup.checkpoint(cursor))
        sources = [row.projection for row in copies if row and row.projection]

        row = self._store.read_commit(cursor)
        if isinstance(row, CommitRow):
            state, findings = self._judge_commit(cursor, row, sources)
            if cursor in self._store.unreachable:
                fault = Fault(cursor, "row_unreachable", "commits")
                findings.insert(0, self._in_gap(fault, REBUILD_FILE))
            else:
                self._gaps.pop("commits", None)
        else:
            state, mend = self._replace_commit(cursor, sources)
            fault = Fault(cursor, row.fault if row else "commit_missing", "commits")
            findings = [self._in_gap(fault, mend)]
            self.doubtful_ids.add(cursor)
            if mend is None:
                self._losses.lose(cursor, None, self._parent.if_proved, state.if_proved)
        if is_checkpoint:
            findings += self._judge_checkpoint(cursor, state)
        if is_newest:
            findings += self._judge_head(cursor, state)
        self._parent = state
        return findings

    def _judge_commit(
        self, cursor: int, row: CommitRow, sources: list[bytes]
    ) -> tuple[_State, list[Finding]]:
        parent, backed_up = self._parent, self._backed_up(cursor)
        applied = self._scratch.apply(parent.text, row.delta)
        by_backup = backed_up and self._scratch.apply(parent.text, backed_up.delta)
        texts = [t for t in (applied, *sources, by_backup, parent.text) if isinstance(t, bytes)]
        state, original = self._settle_state(cursor, row, texts)
        is_known = state.is_proved or digest_of(state.text) == row.state_digest

        faults: dict[str, str] = {}  # By column.
        if is_known and not original and self._survey.identity:
            if original := self._find_original(cursor, row, backed_up, state.text):
                state = _State.proved(state.text)
            faults = dict.fromkeys(_suspect_columns(row, original), "commit_digest_mismatch")
        if row.state_digest != state.digest:
            faults["state_digest"] = "state_digest_mismatch"
        if row.parent_state_digest != parent.digest and (parent.digest or cursor == 1):
            faults["parent_state_digest"] = "parent_mismatch"
        delta = row.delta
        leads_to_state = is_known and applied == state.text
        if applied == "delta_malformed" or (parent.is_proved and not leads_to_state):
            faults["delta"] = applied if isinstance(applied, str) else "state_digest_mismatch"
            if backed_up and by_backup == state.text:
                delta = backed_up.delta
            else:
                delta = delta_between(parent.text, state.text) if state.is_proved else None
        mistyped = row.mistyped.split()
        if original is None and {"commit_digest", *_BODY}.intersection(mistyped):
            faults.pop(_WHOLE_ROW, None)
        faults |= dict.fromkeys(mistyped, "wrong_type")
        if faults.keys() & {_WHOLE_ROW, "operation_id"}:
            self.doubtful_ids.add(cursor)

        if original:
            self._losses.keep(cursor, original, parent.if_proved, state.text)
        else:
            self._losses.lose(cursor, row, parent.if_proved, state.if_proved)

        mend = None
        needs_parent = faults.keys() & {"parent_state_digest", "delta"}
        if faults and original and delta and (parent.is_proved or not needs_parent):
            link = parent.digest or row.parent_state_digest
            from_backup = original is backed_up or (delta is not row.delta and bool(backed_up))
            mend = put_commit(cursor, original._replace(delta=delta), link, state.text, from_backup)
        return state, [
            Finding(Fault(cursor, name, f"commits.{column}".rstrip(".")), mend)
            for column, name in faults.items()
        ]

    def _settle_state(
        self, cursor: int, row: CommitRow, texts: list[bytes]
    ) -> tuple[_State, CommitRow | None]:
        """Which of `texts` is the state at `cursor`. With it `row`, if its commit digest holds."""
        for text in texts:
            if self._scratch.proves(cursor, row, text):
                return _State.proved(text), row
        by_digest = {digest_of(text): text for text in texts}
        link = self._link_to(cursor)
        if row.state_digest in by_digest:
            # Against both the commit digest and the link, one digest proves nothing.
            text = by_digest[row.state_digest]
            return _State(text, link in (None, row.state_digest), row.state_digest), None
        if link in by_digest:
            return _State.proved(by_digest[link]), None
        # On a guess that is not even JSON, every later delta would look malformed.
        return _State(next(filter(_is_json, texts), b"{}"), False, row.state_digest), None

    def _find_original(
        self, cursor: int, row: CommitRow, backed_up: CommitRow | None, state: bytes
    ) -> CommitRow | None:
        """What this commit was before it stopped reproducing its digest, if that can be shown."""
        for other_id in filter(None, (self._store.indexed_ids.get(cursor), *row.quoted_ids())):
            renamed = row._replace(operation_id=other_id)
            if other_id != row.operation_id and self._scratch.proves(cursor, renamed, state):
                return renamed
        actual = self._scratch.commit_digest(cursor, row, state)
        if actual and (
            _is_near(actual, row.commit_digest) or self._witnessed == (cursor, actual.decode())
        ):
            return row._replace(commit_digest=actual)
        if backed_up and self._scratch.proves(cursor, backed_up, state):
            # A backup that went its own way can reach the same state by another commit. So the
            # stored digest or the stored body must vouch for it, unless the whole row is foreign.
            same_body = all(getattr(row, column) == getattr(backed_up, column) for column in _BODY)
            is_foreign = row.state_digest != backed_up.state_digest
            if row.commit_digest == backed_up.commit_digest or same_body or is_foreign:
                return backed_up
        return None

    def _replace_commit(self, cursor: int, sources: list[bytes]) -> tuple[_State, Mend | None]:
        """Look for a missing commit among the stray rows and in the backup."""
        parent = self._parent
        strays = list(self._survey.stray_commits)[:_STRAYS_TRIED]
        candidates = [(stray, self._store.commit(stray)) for stray in strays]
        if (backed_up := self._backed_up(cursor)) and self._backup_rejoins(cursor):
            candidates.append((cursor, backed_up))
        for origin, row in candidates:
            if not (parent.is_proved and row):
                continue
            text = self._scratch.apply(parent.text, row.delta)
            if (
                isinstance(text, bytes)
                and self._scratch.proves(cursor, row, text)
                and self._store.indexed_ids.get(cursor) in (None, row.operation_id)
            ):
                self.reclaimed_strays.add(origin)
                mend = put_commit(cursor, row, parent.digest, text, from_backup=row is backed_up)
                return _State.proved(text), mend
        link = self._link_to(cursor)
        for text in sources:
            if digest_of(text) == link:
                return _State.proved(text), None
        return _State(next(filter(_is_json, sources), parent.text), False, None), None

    def _backup_rejoins(self, cursor: int) -> bool:
        """Whether the backup's rows lead on from here to a state that the store knows of."""
        if cursor > self._gap_end:
            end = cursor
            while end < self._survey.newest and self._backed_up(end + 1):
                if self._store.commit(end + 1) or self._known_digest(end):
                    break
                end += 1
            last, known = self._backed_up(end), self._known_digest(end)
            self._gap_end = end
            self._backup_fills_gap = bool(last and known and last.state_digest == known)
        return self._backup_fills_gap

    def _known_digest(self, cursor: int) -> bytes | None:
        """What the store's other rows say of the state of a commit that is missing."""
        if cursor == self._survey.newest and self._survey.head:
            return self._survey.head.digest
        copy = self._store.checkpoint(cursor) if cursor == checkpoint_of(cursor) else None
        return self._link_to(cursor) or (copy.digest if copy and copy.sound_text else None)

    def _judge_checkpoint(self, cursor: int, state: _State) -> list[Finding]:
        row, mend = self._store.read_checkpoint(cursor), _put_state("put_checkpoint", cursor, state)
        if isinstance(row, Unreadable):
            return [self._in_gap(Fault(cursor, row.fault, "checkpoints"), mend)]
        self._gaps.pop("checkpoints", None)
        if row is None:
            went_with_its_commit = mend is None and "commits" in self._gaps
            fault = Fault(cursor, "checkpoint_missing", "checkpoints")
            return [Finding(fault, mend, is_repeat=went_with_its_commit)]
        names = _state_faults(row, state, "checkpoint_digest_mismatch", "projection_digest")
        return [Finding(Fault(cursor, name, f"checkpoints.{c}"), mend) for c, name in names.items()]

    def _judge_head(self, cursor: int, state: _State) -> list[Finding]:
        head, heads = self._survey.head, self._survey.heads
        mend = _put_state("put_head", cursor, state)
        if head is None:
            name = heads.fault if isinstance(heads, Unreadable) else "head_missing"
            return [Finding(Fault(cursor, name, "head"), mend)]
        names = _state_faults(head, state, "head_digest_mismatch", "state_digest")
        if head.cursor not in (cursor, None):
            is_merely_old = not head.mistyped and head.sound_text
            names = {"cursor": "head_not_newest"} | ({} if is_merely_old else names)
        faults = [Fault(cursor, name, f"head.{column}") for column, name in names.items()]
        faults += [Fault(None, "stray_row", "head") for _ in heads[1:]]
        return [Finding(fault, mend) for fault in faults]

    def _in_gap(self, fault: Fault, mend: Mend | None) -> Finding:
        gap = _Gap(fault.name, mend is not None)
        is_repeat = self._gaps.get(fault.place) == gap
        self._gaps[fault.place] = gap
        return Finding(fault, mend, is_repeat)

    def _skip_gap(self) -> Iterator[Finding]:
        """A damaged cursor can open a gap of any length, so go straight to the window of its end.

        Not while the file could hold that many commits: a damaged page may hide where a gap ends.
        """
        if self.cursor <= self._store.most_commits:
            return
        end, fault = self._survey.newest, self._gaps["commits"].fault
        found = self._store.readable("audit/find_next", cursor=self.cursor)
        if found and fault == "commit_missing":
            end = min(found[0][0] or end, end)
        if skipped := range(self.cursor + 1, checkpoint_of(end)):
            self._losses.lose_missing(skipped)
            self.cursor = skipped[-1]
            yield Finding(Fault(self.cursor, fault, "commits"), is_repeat=True)

    def _link_to(self, cursor: int) -> bytes | None:
        child = self._store.commit(cursor + 1) if cursor < self._survey.newest else None
        return child.parent_state_digest if child else None

    def _backed_up(self, cursor: int) -> CommitRow | None:
        return self._backup.commit(cursor) if self._backup else None


def _suspect_columns(row: CommitRow, original: CommitRow | None) -> list[str]:
    """Those to blame for a commit digest that fails."""
    if original:
        columns = ("commit_digest", *_BODY)
        return [name for name in columns if getattr(row, name) != getattr(original, name)]
    try:
        (row.operation_id or b"").decode()
    except UnicodeDecodeError:
        return ["operation_id"]
    garbled = [name for name in ("events", "receipts") if not _is_json(getattr(row, name))]
    return garbled or [_WHOLE_ROW]


def _state_faults(row: StateRow, state: _State, name: str, digest_column: str) -> dict[str, str]:
    """The fault of each damaged column of a checkpoint or the head."""
    digests = {"projection": digest_of(row.projection), digest_column: row.digest}
    truth = state.digest or row.digest
    wrong = {column: name for column, digest in digests.items() if digest != truth}
    return wrong | type_faults(row.mistyped)


def _put_state(query: str, cursor: int, state: _State) -> Mend | None:
    return put_state(query, cursor, state.text) if state.is_proved else None


def _is_near(digest: bytes, stored: bytes | None) -> bool:
    """Any change to the data changes nearly every digit. Half of them agree once in 2**67."""
    return sum(map(int.__eq__, digest, stored or b"")) >= len(digest) // 2


def _is_json(text: bytes | None) -> bool:
    try:
        canonical.decode(text or b"")
    except ValueError:
        return False
    return True
