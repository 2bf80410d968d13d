"""The least rights that each role needs."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kafka_retry.kafka.subscriptions import Subscription
from kafka_retry.settings import Settings

ROLES = "caller", "worker", "sink", "operator"


class Acl(NamedTuple):
    role: str
    resource: str  # Topic, Group or TransactionalId
    name: str
    operation: str
    only_for: str = ""  # a feature that can do without it
    is_prefix: bool = False


def least_acls(settings: Settings, role: str, consumed: Sequence[Subscription] = ()) -> list[Acl]:
    t, group = settings.topics, settings.group
    fed, foreign = [t.inbox, *t.tiers, t.leases], t.named("foreign")
    work = [*fed, t.replay]
    everything = [*work, t.dlt, t.history, t.control]
    needs: dict[str, list[tuple[str, list[str], str, str]]] = {
        "caller": [
            ("Topic", [*fed, t.dlt, t.history], "Write", ""),
            ("Topic", [t.control], "Read", "live settings"),
            ("Topic", [t.control], "Write", "cancel"),
        ],
        "worker": [
            ("Topic", [*work, t.dlt, t.control], "Read", ""),
            ("Topic", everything, "Write", ""),
            ("Topic", everything, "DescribeConfigs", "the check at start"),
            ("Topic", work if settings.trim else [], "Delete", "trimming"),
            ("Group", [group("workers")], "Read", ""),
        ],
        "sink": [
            ("Topic", [t.history, t.control], "Read", ""),
            ("Group", [group("sinks")], "Read", ""),
        ],
        "operator": [
            ("Topic", [*work, t.dlt, t.control], "Read", ""),
            ("Topic", [t.inbox, t.replay, t.dlt, t.history, t.control], "Write", ""),
            ("Topic", [t.history], "Read", "erase, and keys status"),
            ("Topic", everything, "DescribeConfigs", "doctor"),
            ("Group", [group(name) for name in ("workers", "sinks", "operators")], "Describe", ""),
            ("TransactionalId", [group("replay")], "Write", ""),
            *(("Topic", [foreign], right, "dlt --topic") for right in ("Create", "Read", "Write")),
        ],
    }
    return [
        Acl(role, resource, name, operation, only_for)
        for resource, names, operation, only_for in needs[role]
        for name in names
    ] + list(dict.fromkeys(acl for each in consumed for acl in _to_consume(settings, role, each)))


def _to_consume(settings: Settings, role: str, wanted: Subscription) -> Iterator[Acl]:
    """ACLs have no patterns, so one stands for all the topics that begin as it does."""
    rights = {
        "worker": [("Read", ""), ("DescribeConfigs", "the alert before records expire")],
        "operator": [("Describe", "status")],
    }.get(role, [])
    names = wanted.names or [_fixed_start(wanted.written[0]) or "*"]
    for operation, only_for in rights:
        for name in names:
            yield Acl(role, "Topic", name, operation, only_for, not wanted.names and name != "*")
    for operation, only_for in rights[:1]:
        yield Acl(
            role, "Group", wanted.group or wanted.default_group(settings), operation, only_for
        )


def _fixed_start(pattern: str) -> str:
    """Up to the first character that is special, or that may be left out."""
    found = re.match(r"\^((?:(?:[\w-]|\\[.-]|\[\.\])(?![?*{]))*)", pattern)
    is_one_of_several = "|" in re.sub(r"\([^()]*\)", "", pattern)
    return re.sub(r"[\\[\]]", "", found[1]) if found and not is_one_of_several else ""
