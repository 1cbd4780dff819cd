"""A projection read from stored text."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given

from loopx_sqlite.contract import canonical
from loopx_sqlite.contract.errors import InvalidJson
from loopx_sqlite.contract.projection import Projection
from tests.support import strategies


@given(strategies.objects)
def test_each_member_keeps_its_canonical_text(value):
    projection = Projection(canonical.encode(value))
    for key, item in value.items():
        assert projection.member_text(key) == canonical.encode(item)


@pytest.mark.parametrize(
    "text", [rb'{"a":1,"b\u0000":2}', rb'{"a":1,"b":{"\u0000":2}}', rb'{"a":1,"b":{"\ud800":2}}']
)
def test_a_key_that_sqlite_cannot_address_stops_an_edit_of_any_member(text):
    with pytest.raises(InvalidJson, match="holds NUL or a lone surrogate"):
        Projection(text).edited([{"op": "set", "path": ["a"], "value": 3}])


@pytest.mark.parametrize("set_collector", [gc.enable, gc.disable])
def test_parsing_from_many_threads_leaves_the_garbage_collector_as_it_was(set_collector):
    projection, interval = Projection(b'{"a":[1]}'), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        set_collector()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: [projection.value() for _ in range(20_000)], range(4)))
        assert gc.isenabled() == (set_collector is gc.enable)
    finally:
        gc.enable()
        sys.setswitchinterval(interval)
