"""Reading what can still be proved in a damaged database."""

from collections.abc import Iterator
from contextlib import closing, suppress
from hashlib import sha256

import apsw

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.errors import StoreDamaged
from loopx_sqlite.contract.maintenance import UNREADABLE, StateAt, states_at_once
from loopx_sqlite.contract.projection import Projection
from loopx_sqlite.sqlite import proofs
from loopx_sqlite.sqlite.backup import open_damaged
from loopx_sqlite.sqlite.connection import Database, Transaction, configure
from loopx_sqlite.sqlite.walk import walk

_UNREADABLE = (*UNREADABLE, apsw.Error)


def newest_state(path: str) -> StateAt | None:
    with suppress(*_UNREADABLE), closing(open_damaged(path)) as connection:
        # Whatever its WAL holds stays there, and the file is kept as it was found.
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        configure(connection)
        tx = Transaction(connection, path)
        tx.rows("transaction/begin_read")
        best, newest = None, 0
        with suppress(*_UNREADABLE):
            cursor, text, digest = tx.first("salvage/read_head")
            if sha256(text).hexdigest().encode() == digest:
                best = cursor, Projection.of(canonical.decode(text))
        with suppress(*_UNREADABLE):
            newest = tx.first("salvage/find_newest")[0]
        # The head may be unreadable, or behind the commits.
        while newest > (best[0] if best else 0):
            with suppress(*_UNREADABLE):
                return newest, Projection(proofs.prove_states(tx, newest, newest)[0])
            newest -= 1
        return best
    return None


def provable_states(path: str, windows: list[tuple[int, int]]) -> Iterator[StateAt]:
    """Not `scan`, which proves the head first, and so shows nothing if only that is damaged."""
    with closing(Database(path)) as database:
        for start, last in windows:
            with suppress(StoreDamaged), database.transaction() as tx:
                step = states_at_once(tx.first("read_extent", start=start)[1])
                states = proofs.prove_states(tx, start, min(start + step - 1, last))
                yield from enumerate(map(Projection, states), start)
                # Large states come a few at a time, each walk going on from the one before.
                for known_at in range(start + step - 1, last, step):
                    end, known = min(known_at + step, last), states[-1]
                    faults, states = walk(tx, known_at, end, known=known, states_from=known_at + 1)
                    proofs.require_sound(tx, faults)
                    yield from enumerate(map(Projection, states), known_at + 1)
