"""`sha256`, as the SQL sees it on a store's connection."""

import hashlib
from contextlib import closing

import apsw
import pytest

from loopx_sqlite.sqlite.connection import configure


@pytest.mark.parametrize("size", [0, 5, 300_000])
def test_it_is_the_digest_of_its_parts_end_to_end_whatever_came_before(size):
    blob = b"\xff" * size
    expected = hashlib.sha256(blob + "é7".encode()).hexdigest()
    with closing(apsw.Connection(":memory:")) as connection:
        configure(connection)
        for _ in range(3):
            assert connection.execute("SELECT sha256(NULL, ?, 'é', 7)", [blob]).get == expected
