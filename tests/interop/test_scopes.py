import random
from pathlib import Path

from loopx_sqlite.leases import scopes
from loopx_sqlite.leases.lease import Lease
from tools.peer.loopx import Worker

ATOMS = [*"aab//*?.[]!-é😀", "**", "./", "[ab]", "[!a]", "[a-c]", "{a,b}", "\\"]


def random_record(rng):
    repository = rng.choice([None, None, "git:x.org/one", "git:x.org/ONE", "git:x.org/two"])
    workspace = None
    if repository and rng.random() < 0.3:
        digests = {name: rng.choice("01") * 64 for name in ("host", "common_directory", "worktree")}
        workspace = digests | {"repository": repository}
    texts = ["".join(rng.choices(ATOMS, k=rng.randint(1, 4))) for _ in range(rng.randint(0, 3))]
    return {"write_scopes": texts, "write_repository": repository, "write_workspace": workspace}


def test_we_know_which_leases_loopx_never_grants_side_by_side(peer):
    rng = random.Random(0)
    pairs = [(random_record(rng), random_record(rng)) for _ in range(20_000)]
    script = Path(__file__).with_name("scope_decisions.mjs")
    with Worker(["node", "--no-warnings", script], env=peer.env) as loopx:
        forth = loopx("decide", pairs=pairs)
        back = loopx("decide", pairs=[pair[::-1] for pair in pairs])

    assert set(forth) == {"lease_acquire", "write_scope_conflict"}
    for pair, *codes in zip(pairs, forth, back, strict=True):
        assert scopes.clashes_for_loopx(*map(Lease, pair)) == ("lease_acquire" not in codes), pair
