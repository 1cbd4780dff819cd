"""The benchmark's tables judge each goal the right way round, and never invent a figure."""

import pytest

from benchmarks import tables


def results(**parts):
    return {"scale": "full", "parts": {name: {"rows": rows} for name, rows in parts.items()}}


def line(text, start):
    return next(line for line in text.splitlines() if line.startswith(f"| {start}"))


@pytest.mark.parametrize(("ours", "verdict"), [(1.5, "1.5, met"), (1.6, "1.6, **missed**")])
def test_a_time_meets_its_goal_by_being_low(ours, verdict):
    text = tables.everything(
        results(renewal={"etcd": {"median_ms": 1}, "sqlite": {"median_ms": ours}})
    )

    assert line(text, "Renewal, ms").endswith(f"| {verdict} |")


@pytest.mark.parametrize(("ours", "verdict"), [(60, "0.6, met"), (59, "0.59, **missed**")])
def test_a_rate_meets_its_goal_by_being_high(ours, verdict):
    rates = {"absurd/1": {"per_second": 100}, "sqlite/1": {"per_second": ours}}

    text = tables.everything(results(drain=rates))

    assert line(text, "Tasks a second, draining").endswith(f"| {verdict} |")


def test_what_was_not_measured_neither_meets_nor_misses_a_goal():
    text = tables.everything(results())

    assert "not measured" in text
    assert not any(claim in text for claim in (", met", "missed", "passed"))
