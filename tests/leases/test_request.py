import pytest

from loopx_sqlite.leases.request import Request
from tests.support.goals import refusal

HOLDER = ("example-goal", "todo_work", "agent-a", "execution-a")
HEIR = {"new_owner": "agent-b", "new_key": "execution-b", "transfer_claim": True}


@pytest.mark.parametrize(
    ("given", "identity", "digest"),
    [
        (
            Request("acquire", *HOLDER, ttl_seconds=600, write_scopes=["src/**", "docs/"]),
            "63f8bed6974665fc65f24f0c5c9da2ea22895ae8ed4f56cf81c2576a48f05bab",
            "57096c7fab2c597e982cd16e26e7db49d90d2351238c9bb2df7afcaf82140a99",
        ),
        (
            Request("renew", *HOLDER, expected_version=1, ttl_seconds=600),
            "801ea2acdb77c5d7ba9a8811dc1c38ae635e66d99cda9cbdd304476c924c48c7",
            "97ee61682f703e9004ee5827c630079829736dccd793ba74f0e46403a634193a",
        ),
        (
            Request("transfer", *HOLDER, expected_version=2, **HEIR),
            "5d7e8dfd8ac9dfa53fa1afd6c74682f9e1350ec2bca22a12bc619f82e06a2a8d",
            "cc484e893e7cc02cc8a23b3d1a6b664980fa1adf9f35bf84e1dc27072fca44cb",
        ),
        (
            Request(
                "release", "example-goal", "todo_work", "agent-b", "execution-b", expected_version=3
            ),
            "ffd869ad0a39a8548b0b15447a57bc12afd2b833a86ee47e21793c2775a3672c",
            "b1343d261d0f18640c34c0788daf58f055360ddb9ff9cf8f27d2e9ad62d33774",
        ),
    ],
)
def test_digests_equal_the_ones_loopx_computes(given, identity, digest):
    assert given.digests() == (identity, digest)


def test_spellings_of_one_request_share_its_identity():
    typed = Request(
        "renew", "example-goal", " TODO_Work\n", "Agent \t A", " execution-a ", expected_version=1
    )
    assert (
        typed.digests() == Request("renew", *HOLDER, expected_version=1, ttl_seconds=2700).digests()
    )


@pytest.mark.parametrize("scope", ["/abs", "~/x", "../x", "a/../b", "a b", "<a>", "", "x" * 161])
def test_a_bad_scope_is_refused_rather_than_dropped(scope):
    with refusal("invalid_write_scope"):
        Request("acquire", *HOLDER, write_scopes=["src/", scope])


def test_one_string_is_not_read_as_a_scope_for_each_letter():
    with refusal("invalid_write_scope"):
        Request("acquire", *HOLDER, write_scopes="src")
