"""One flipped byte, anywhere in the file: no wrong answer, hang or traceback."""

import random
from collections import Counter
from pathlib import Path

import pytest

from loopx_sqlite import Error, OutcomeUnknown, testing
from tests.damage.specimen import attempt

PAGE_BYTES = 4096


def flips(specimen, count, seed):
    """Uniform flips seldom hit structure, so every other one aims at the start or end of a page."""
    chance = random.Random(seed)
    for number in range(count):
        offset = chance.randrange(specimen.size)
        if specimen.provider == "sqlite" and number % 2:
            offset += chance.randrange(-24, 24) % PAGE_BYTES - offset % PAGE_BYTES
        yield offset, chance.choice([1 << chance.randrange(8), chance.randrange(1, 256)])


def places_of_ids(specimen):
    data = Path(specimen.path).read_bytes()
    for cursor, request in specimen.requests.items():
        at = -1
        while (at := data.find(request.operation_id.encode(), at + 1)) >= 0:
            yield at + len(request.operation_id) // 2, cursor


def verdict(specimen, offset, mask, cursor, is_sampled):
    specimen.reset()
    testing.flip_byte(specimen.path, offset, mask)
    whole = lambda goal: goal.authority.store().scan(0, specimen.newest), specimen.page
    calls = {"scan all": whole} | specimen.calls(cursor)
    if is_sampled:
        reading = list(calls)[offset % (len(calls) - 1)]
        calls = {name: calls[name] for name in (reading, "renew")}
    goal, result = specimen.open(), "true answers"
    for name, (call, truth) in calls.items():
        before = testing.snapshot(specimen.path) if name == "renew" else None
        answer = attempt(call, goal)
        if isinstance(answer, Error):
            assert not isinstance(answer, OutcomeUnknown), (name, answer)
            assert before is None or testing.snapshot(specimen.path) == before
            result = "refused" if result == "true answers" else result
        else:
            assert answer == truth, name
            if name == "renew":
                goal.close()
                specimen.assert_renewed_once()
    return result


def run(specimen, cases, watchdog, is_sampled=False):
    ids, totals = list(places_of_ids(specimen)), Counter()
    for offset, mask in cases:
        watchdog()
        # Ask about the commit that the flip most likely hit.
        _, cursor = min(ids, key=lambda place: abs(place[0] - offset))
        try:
            totals[verdict(specimen, offset, mask, cursor, is_sampled)] += 1
        except Exception as failure:
            failure.add_note(f"byte {offset} flipped with mask {mask}")
            raise
    print(f"\n{specimen.provider}: {totals.total()} flips: {dict(totals)}")
    return totals


@pytest.mark.parametrize("count", [120, pytest.param(10_000, marks=pytest.mark.soak)])
def test_a_flipped_byte_gives_true_answers_or_refusals(any_specimen, count, watchdog):
    # Every call on a File store begins with the same proof of the whole document, and that is
    # nearly all of its time. So in the long run a flip meets one of the reads, and the renewal.
    is_sampled = any_specimen.provider == "file" and count > 1000
    totals = run(any_specimen, flips(any_specimen, count, seed=count), watchdog, is_sampled)

    assert totals["refused"] > count * (0.99 if any_specimen.provider == "file" else 0.3)


@pytest.mark.soak
def test_so_does_each_bit_of_the_header_and_one_in_each_byte_of_the_schema(specimen, watchdog):
    page = Path(specimen.path).read_bytes()[:PAGE_BYTES]
    cases = [(offset, 1 << bit) for offset in range(120) for bit in range(8)]
    cases += [(at, 1 << at % 8) for at in range(120, PAGE_BYTES) if page[at]]

    assert run(specimen, cases, watchdog)["refused"]
