"""Going through a window that failed its proof, one commit at a time, to find what is damaged.

A failed proof shows only that two things disagree. But a state has several sources (its delta, a
checkpoint, the head, a backup) and several digests (its commit's two, and its child's link). Once
any source reproduces a digest, the state is known, and every cell can be judged against it.

A commit digest "seals" the state and the commit's id, events and receipts. A "spare" is the
backup's row at the same cursor.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from loopx_sqlite.contract import canonical, deltas
from loopx_sqlite.contract.errors import Fault
from loopx_sqlite.sqlite.audit.findings import Finding, Mend
from loopx_sqlite.sqlite.audit.losses import Losses
from loopx_sqlite.sqlite.audit.raw_store import CommitRow, RawStore, StateRow, Unreadable
from loopx_sqlite.sqlite.audit.recomputer import Recomputer, delta_between, digest_of
from loopx_sqlite.sqlite.audit.survey import Survey

_SEALED = ("operation_id", "events", "receipts")
_SMALLEST_COMMIT_BYTES = 128  # Its two digests.
_STRAYS_TRIED = 16


class _State(NamedTuple):
    text: bytes
    """If not proved, the best guess: a later delta may overwrite what is wrong with it."""
    is_proved: bool
    digest: bytes | None
    """If not proved, the one that is stored."""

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
        self._recomputer = Recomputer()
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
        """The commits after `start`. Unless it stopped there, the checkpoint there is sound."""
        if start != self.cursor:
            checkpoint = self._store.checkpoint(start)
            if isinstance(checkpoint, StateRow) and checkpoint.projection:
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
        is_checkpoint = cursor == deltas.checkpoint_of(cursor)
        checkpoint = self._store.checkpoint(cursor) if is_checkpoint else None
        is_newest = cursor == self._survey.newest
        copies = [checkpoint, self._survey.head if is_newest else None]
        if is_checkpoint and self._backup:
            copies.append(self._backup.checkpoint(cursor))
        sources = [row.projection for row in copies if isinstance(row, StateRow) and row.projection]

        row = self._store.commit(cursor)
        if isinstance(row, CommitRow):
            self._gaps.pop("commits", None)
            state, findings = self._judge_commit(cursor, row, sources)
        else:
            state, mend = self._replace_commit(cursor, sources)
            fault = Fault(cursor, row.fault if row else "commit_missing", "commits")
            findings = [self._in_gap(fault, mend)]
            self.doubtful_ids.add(cursor)
            if mend is None:
                self._losses.lose(cursor, None, self._parent.if_proved, state.if_proved)
        if is_checkpoint:
            findings += self._judge_checkpoint(cursor, checkpoint, state)
        if is_newest:
            findings += self._judge_head(cursor, state)
        self._parent = state
        return findings

    def _judge_commit(
        self, cursor: int, row: CommitRow, sources: list[bytes]
    ) -> tuple[_State, list[Finding]]:
        parent, spare = self._parent, self._spare(cursor)
        applied = self._recomputer.apply(parent.text, row.delta)
        spare_applied = spare and self._recomputer.apply(parent.text, spare.delta)
        texts = [t for t in (applied, *sources, spare_applied, parent.text) if isinstance(t, bytes)]
        state, is_sealed = self._settle_state(cursor, row, texts)
        is_known = state.is_proved or digest_of(state.text) == row.state_digest

        names: dict[str, str] = {}
        original = row if is_sealed else None
        if is_known and not is_sealed and self._survey.identity:
            original = self._original(cursor, row, spare, state.text)
            for column in _suspects(row, original):
                names[column] = "commit_digest_mismatch"
            if original:
                state = _State(state.text, True, digest_of(state.text))
        if row.state_digest != state.digest:
            names["state_digest"] = "state_digest_mismatch"
        if row.parent_state_digest != parent.digest and (parent.digest or cursor == 1):
            names["parent_state_digest"] = "parent_mismatch"
        delta = row.delta
        if applied == "delta_malformed" or (
            parent.is_proved and not (is_known and applied == state.text)
        ):
            names["delta"] = applied if isinstance(applied, str) else "state_digest_mismatch"
            is_spare = spare and spare_applied == state.text
            delta = spare.delta if spare and is_spare else _delta_between(parent, state)
        if mistyped := row.mistyped.split():
            if original is None and {"commit_digest", *_SEALED}.intersection(mistyped):
                names.pop("", None)
            names |= dict.fromkeys(mistyped, "wrong_type")
        if names.keys() & {"", "operation_id"}:
            self.doubtful_ids.add(cursor)

        if original:
            self._losses.keep(cursor, original, parent.if_proved, state.text)
        else:
            self._losses.lose(cursor, row, parent.if_proved, state.if_proved)

        mend = None
        has_link = parent.is_proved or not names.keys() & {"parent_state_digest", "delta"}
        if names and original and delta and has_link:
            cells = original.cells() | {
                "cursor": cursor,
                "state_digest": state.digest,
                "parent_state_digest": parent.digest or row.parent_state_digest,
                "delta": delta,
            }
            if cursor == 1:
                cells["parent_state_digest"] = None
            from_backup = original is spare or (delta is not row.delta and bool(spare))
            mend = Mend("put_commit", cells, from_backup)
        places = {f"commits.{column}".rstrip("."): name for column, name in names.items()}
        return state, [Finding(Fault(cursor, name, place), mend) for place, name in places.items()]

    def _settle_state(self, cursor: int, row: CommitRow, texts: list[bytes]) -> tuple[_State, bool]:
        """The state at `cursor`, and whether the commit digest is what proved it."""
        for text in texts:
            if self._seals(cursor, row, text):
                return _State(text, True, digest_of(text)), True
        by_digest = {digest_of(text): text for text in texts}
        link = self._link_to(cursor)
        if row.state_digest in by_digest:
            # Against both the commit digest and the link, one digest proves nothing.
            text = by_digest[row.state_digest]
            return _State(text, link in (None, row.state_digest), row.state_digest), False
        if link in by_digest:
            return _State(by_digest[link], True, link), False
        # On a guess that is not even JSON, every later delta would look malformed.
        return _State(next(filter(_is_json, texts), b"{}"), False, row.state_digest), False

    def _original(
        self, cursor: int, row: CommitRow, spare: CommitRow | None, state: bytes
    ) -> CommitRow | None:
        """What this commit was before it stopped reproducing its digest, if that can be shown."""
        for other_id in filter(None, (self._store.indexed_ids.get(cursor), *row.quoted_ids())):
            renamed = row._replace(operation_id=other_id)
            if other_id != row.operation_id and self._seals(cursor, renamed, state):
                return renamed
        actual = self._recomputer.commit_digest(self._survey.identity or "", cursor, row, state)
        if actual and (
            _is_near(actual, row.commit_digest) or self._witnessed == (cursor, actual.decode())
        ):
            return row._replace(commit_digest=actual)
        if spare and self._seals(cursor, spare, state):
            # A backup that went its own way can reach the same state by another commit. So the
            # stored digest or the stored data must vouch for it, unless the whole row is foreign.
            same_data = all(getattr(row, column) == getattr(spare, column) for column in _SEALED)
            is_foreign = row.state_digest != spare.state_digest
            if row.commit_digest == spare.commit_digest or same_data or is_foreign:
                return spare
        return None

    def _replace_commit(self, cursor: int, sources: list[bytes]) -> tuple[_State, Mend | None]:
        """Look for a missing commit among the stray rows and in the backup."""
        parent = self._parent
        strays = list(self._survey.stray_commits)[:_STRAYS_TRIED]
        donors = [(stray, self._store.commit(stray)) for stray in strays]
        if (spare := self._spare(cursor)) and self._backup_rejoins(cursor):
            donors.append((cursor, spare))
        for origin, donor in donors:
            if not (parent.is_proved and isinstance(donor, CommitRow)):
                continue
            text = self._recomputer.apply(parent.text, donor.delta)
            if (
                isinstance(text, bytes)
                and self._seals(cursor, donor, text)
                and self._store.indexed_ids.get(cursor) in (None, donor.operation_id)
            ):
                self.reclaimed_strays.add(origin)
                state = _State(text, True, digest_of(text))
                links = {"state_digest": state.digest, "parent_state_digest": parent.digest}
                cells = donor.cells() | links | {"cursor": cursor}
                return state, Mend("put_commit", cells, donor is spare)
        link = self._link_to(cursor)
        for text in sources:
            if digest_of(text) == link:
                return _State(text, True, link), None
        return _State(next(filter(_is_json, sources), parent.text), False, None), None

    def _backup_rejoins(self, cursor: int) -> bool:
        """Whether the backup's rows lead on from here to a state that the store knows of."""
        if cursor > self._gap_end:
            end = cursor
            while end < self._survey.newest and self._spare(end + 1):
                if isinstance(self._store.commit(end + 1), CommitRow) or self._known_digest(end):
                    break
                end += 1
            last, known = self._spare(end), self._known_digest(end)
            self._gap_end = end
            self._backup_fills_gap = bool(last and known and last.state_digest == known)
        return self._backup_fills_gap

    def _known_digest(self, cursor: int) -> bytes | None:
        """What the store's other rows say of the state of a commit that is missing."""
        if cursor == self._survey.newest and self._survey.head:
            return self._survey.head.digest
        copy = self._store.checkpoint(cursor) if cursor == deltas.checkpoint_of(cursor) else None
        is_sound = isinstance(copy, StateRow) and digest_of(copy.projection) == copy.digest
        return self._link_to(cursor) or (getattr(copy, "digest", None) if is_sound else None)

    def _judge_checkpoint(
        self, cursor: int, row: StateRow | Unreadable | None, state: _State
    ) -> list[Finding]:
        mend = _put_state("put_checkpoint", cursor, state)
        if isinstance(row, Unreadable):
            return [self._in_gap(Fault(cursor, row.fault, "checkpoints"), mend)]
        self._gaps.pop("checkpoints", None)
        if row is None:
            went_with_its_commit = mend is None and "commits" in self._gaps
            fault = Fault(cursor, "checkpoint_missing", "checkpoints")
            return [Finding(fault, mend, went_with_its_commit)]
        names = _state_faults(row, state, "checkpoint_digest_mismatch", "projection_digest")
        return [Finding(Fault(cursor, name, f"checkpoints.{c}"), mend) for c, name in names.items()]

    def _judge_head(self, cursor: int, state: _State) -> list[Finding]:
        heads, mend = self._survey.heads, _put_state("put_head", cursor, state)
        if isinstance(heads, Unreadable):
            return [Finding(Fault(cursor, heads.fault, "head"), mend)]
        if not heads:
            return [Finding(Fault(cursor, "head_missing", "head"), mend)]
        head = heads[0]
        names = _state_faults(head, state, "head_digest_mismatch", "state_digest")
        if head.cursor not in (cursor, None):
            is_merely_old = not head.mistyped and digest_of(head.projection) == head.digest
            names = {"cursor": "head_not_newest"} | ({} if is_merely_old else names)
        faults = [Fault(cursor, name, f"head.{column}") for column, name in names.items()]
        faults += [Fault(None, "stray_row", "head") for _ in heads[1:]]
        return [Finding(fault, mend) for fault in faults]

    def _in_gap(self, fault: Fault, mend: Mend | None) -> Finding:
        gap = _Gap(fault.name, mend is not None)
        is_echo = self._gaps.get(fault.place) == gap
        self._gaps[fault.place] = gap
        return Finding(fault, mend, is_echo)

    def _skip_gap(self) -> Iterator[Finding]:
        """A wild cursor can open a gap of any length, so go straight to the window of its end.

        Not while the file could hold that many commits: a damaged page may hide where a gap ends.
        """
        if self.cursor <= self._most_commits:
            return
        end = self._survey.newest
        found = self._store.readable("audit/find_next", cursor=self.cursor)
        if found and self._gaps["commits"].fault == "commit_missing":
            end = min(found[0][0] or end, end)
        if skipped := range(self.cursor + 1, deltas.checkpoint_of(end)):
            self._losses.lose_missing(skipped)
            self.cursor = skipped[-1]
            yield Finding(Fault(self.cursor, self._gaps["commits"].fault, "commits"), is_echo=True)

    @cached_property
    def _most_commits(self) -> int:
        size = self._store.pragma("page_count") * self._store.pragma("page_size")
        return size // _SMALLEST_COMMIT_BYTES

    def _seals(self, cursor: int, row: CommitRow, state: bytes) -> bool:
        return self._recomputer.seals(self._survey.identity or "", cursor, row, state)

    def _link_to(self, cursor: int) -> bytes | None:
        child = self._store.commit(cursor + 1) if cursor < self._survey.newest else None
        return child.parent_state_digest if isinstance(child, CommitRow) else None

    def _spare(self, cursor: int) -> CommitRow | None:
        row = self._backup and self._backup.commit(cursor)
        return row if isinstance(row, CommitRow) else None


def _suspects(row: CommitRow, original: CommitRow | None) -> list[str]:
    """The columns to blame for a commit digest that fails; "" if there is no telling."""
    if original:
        columns = ("commit_digest", *_SEALED)
        return [name for name in columns if getattr(row, name) != getattr(original, name)]
    try:
        (row.operation_id or b"").decode()
    except UnicodeDecodeError:
        return ["operation_id"]
    return [name for name in ("events", "receipts") if not _is_json(getattr(row, name))] or [""]


def _state_faults(row: StateRow, state: _State, name: str, digest_column: str) -> dict[str, str]:
    truth = state.digest or row.digest
    names = {}
    if digest_of(row.projection) != truth:
        names["projection"] = name
    if row.digest != truth:
        names[digest_column] = name
    for column in row.mistyped.split():
        names[column] = "stray_row" if column == "singleton" else "wrong_type"
    return names


def _put_state(query: str, cursor: int, state: _State) -> Mend | None:
    parameters = {"cursor": cursor, "projection": state.text, "digest": state.digest}
    return Mend(query, parameters) if state.is_proved else None


def _delta_between(before: _State, after: _State) -> bytes | None:
    return delta_between(before.text, after.text) if before.is_proved and after.is_proved else None


def _is_near(digest: bytes | None, stored: bytes | None) -> bool:
    """Any change to the data changes nearly every digit. Half of them agree once in 2**67."""
    return bool(digest and sum(map(int.__eq__, digest, stored or b"")) >= len(digest) // 2)


def _is_json(text: bytes | None) -> bool:
    try:
        canonical.decode(text or b"")
    except ValueError:
        return False
    return True
