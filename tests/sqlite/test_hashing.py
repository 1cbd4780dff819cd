"""`sha256` on two cores: whichever core hashes a message, the SQL gets that message's digest."""

import _thread
import hashlib
import random
import time
import weakref

import pytest

from loopx_sqlite.sqlite.hashing import TwoCoreSha256
from loopx_sqlite.sqlite.second_core import SecondCore

LARGE = 300_000


def digests_and_tickets(messages):
    function = TwoCoreSha256()
    answers = [function(None, b"<", message, "text") for message in messages]
    digests = [function(a) if isinstance(a, int) else a for a in reversed(answers)][::-1]
    return digests, sum(isinstance(answer, int) for answer in answers)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def expected(messages):
    return [hashlib.sha256(b"<" + message + b"text").hexdigest() for message in messages]


def test_each_ticket_stands_for_its_own_message():
    generator = random.Random(1)
    messages = [generator.randbytes(generator.choice([5, 40_000, LARGE])) for _ in range(200)]
    digests, tickets = digests_and_tickets(messages)
    assert digests == expected(messages)
    assert tickets


def test_only_a_large_message_that_starts_with_null_may_get_a_ticket():
    function, message = TwoCoreSha256(), b"x" * LARGE
    assert function(message) == function(b"", message) == hashlib.sha256(message).hexdigest()
    assert function(None, b"x") == hashlib.sha256(b"x").hexdigest()


def test_tickets_are_honoured_where_no_thread_can_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    messages = [bytes([n]) * LARGE for n in range(10)]
    digests, tickets = digests_and_tickets(messages)
    assert digests == expected(messages)
    assert tickets


def test_an_error_on_the_thread_reaches_the_caller_and_the_thread_then_ends():
    threads = []

    def fail():
        threads.append(_thread.get_ident())
        raise MemoryError

    second_core = SecondCore(fail)
    ticket = second_core.offer(())
    wait_until(lambda: not second_core._has_thread)

    with pytest.raises(MemoryError):
        second_core.result(ticket)
    assert len(threads) == 1
    assert threads != [_thread.get_ident()]


def test_tickets_that_an_interrupted_statement_left_are_dropped_by_the_next():
    function = TwoCoreSha256()
    assert isinstance(function(None, b"x" * LARGE), int)
    abandoned = weakref.ref(function._second_core)

    function(b"the next proof")

    wait_until(lambda: abandoned() is None)
