"""The least rights that each role needs."""

from typing import NamedTuple

from kafka_retry.settings import Settings

ROLES = "caller", "worker", "sink", "operator"


class Acl(NamedTuple):
    role: str
    resource: str  # Topic, Group or TransactionalId
    name: str
    operation: str
    only_for: str = ""  # a feature that can do without it


def least_acls(settings: Settings, role: str) -> list[Acl]:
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
            ("Topic", [*fed, t.dlt, t.history, t.control], "Write", ""),
            ("Topic", everything, "DescribeConfigs", "the check at start"),
            ("Topic", work if settings.trim else [], "Delete", "trimming"),
            ("Group", [group("workers")], "Read", ""),
        ],
        "sink": [("Topic", [t.history], "Read", ""), ("Group", [group("sinks")], "Read", "")],
        "operator": [
            ("Topic", [*work, t.dlt, t.control], "Read", ""),
            ("Topic", [t.inbox, t.replay, t.dlt, t.history, t.control], "Write", ""),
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
    ]
