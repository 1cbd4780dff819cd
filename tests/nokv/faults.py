"""What can go wrong around one commit, and what the commit must then report."""

from typing import NamedTuple


class Case(NamedTuple):
    faults: str
    """The stand-in's script."""
    result: str
    """The status, and any reason code."""
    written: bool = False
    first_commit: bool = False
    in_loopx: str | None = None
    """LoopX's result, if that is another. docs/providers.md lists these."""


_UNKNOWN = "ambiguous nokv_publish_outcome_unknown"
_UNPROVED = "ambiguous nokv_applied_readback_unproved"
_VIOLATION = "failed provider_protocol_violation"

CASES = [
    Case("find:down", "failed nokv_identity_unavailable"),
    Case("find:malformed", _VIOLATION),
    Case("find:circle find:circle", _VIOLATION),
    Case("read:down", "failed nokv_read_unavailable"),
    Case("read:sound find:down", "failed nokv_read_unavailable"),
    Case("read:other_path", _VIOLATION),
    Case("read:then_replaced", _VIOLATION),
    Case("publish:request_lost", _UNKNOWN),
    Case("publish:request_lost", _UNKNOWN, first_commit=True),
    Case("publish:late", _UNKNOWN),
    Case("publish:reply_lost", "applied", written=True),
    Case("publish:reply_lost", "applied", written=True, first_commit=True),
    Case("publish:reply_lost read:down", _UNKNOWN, written=True),
    Case("publish:reply_lost find:down", _UNKNOWN, written=True),
    Case("publish:sound read:down", _UNPROVED, written=True),
    Case("publish:wrong_echo", "applied", written=True),
    Case("publish:wrong_echo read:down", "ambiguous provider_protocol_violation", written=True),
    Case("publish:false_success", _UNPROVED),
    Case("publish:false_exists", "ambiguous nokv_cas_conflict_unresolved", first_commit=True),
    Case("publish:replaced", "failed store_identity_mismatch"),
    Case("publish:replaced", "failed store_identity_mismatch", first_commit=True),
    Case("publish:other_fence", "ambiguous provider_protocol_violation"),
    # LoopX says `failed` of these, though the write landed.
    Case("publish:sound read:other_path", _UNPROVED, written=True, in_loopx=_VIOLATION),
    Case("publish:fence_ignored", _UNPROVED, written=True, first_commit=True, in_loopx=_VIOLATION),
]


def case_name(case):
    return case.faults + (" at first" if case.first_commit else "")


def summary(result):
    return " ".join(filter(None, [result["status"], result.get("reason_code")]))
