import pytest

from loopx_sqlite.contract.errors import InvalidInput
from loopx_sqlite.contract.store import Commit


def commit(projection):
    return Commit(expected_revision=None, operation_id="op", projection=projection)


def test_floats_are_limited_only_as_direct_members_of_a_projection():
    floats = {f"k{n}": 0.5 for n in range(4001)}
    with pytest.raises(InvalidInput, match="more than 4,000 floats"):
        commit(floats)
    assert commit({"inside": floats}).projection.value() == {"inside": floats}
    floats.popitem()
    assert commit(floats).projection.value() == floats
