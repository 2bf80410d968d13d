"""Topics and ACLs for Terraform's Mongey/kafka provider, and for Strimzi."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any
from zlib import crc32

from kafka_retry.kafka.acls import Acl
from kafka_retry.kafka.topics import TopicPlan


def terraform_topics(plans: Iterable[TopicPlan], replicas: int) -> str:
    topics = {
        _identifier(plan.name): {
            "name": plan.name,
            "partitions": plan.partitions,
            "replication_factor": replicas,
            "config": plan.config_for(replicas),
        }
        for plan in plans
    }
    return json.dumps({"resource": {"kafka_topic": topics}}, indent=2)


def terraform_acls(acls: Iterable[Acl], namespace: str) -> str:
    resources = {
        _identifier(f"{acl.role}-{acl.operation}-{acl.resource}-{acl.name}"): {
            "resource_type": acl.resource.replace("Id", "ID"),
            "resource_name": acl.name,
            "resource_pattern_type_filter": "Prefixed" if acl.is_prefix else "Literal",
            "acl_principal": f"User:{user_name(namespace, acl.role)}",
            "acl_host": "*",
            "acl_operation": acl.operation,
            "acl_permission_type": "Allow",
        }
        for acl in acls
    }
    return json.dumps({"resource": {"kafka_acl": resources}}, indent=2)


def strimzi_topics(plans: Iterable[TopicPlan], replicas: int, cluster: str) -> str:
    return _documents(
        _resource(
            "KafkaTopic",
            plan.name,
            cluster,
            topicName=plan.name,
            partitions=plan.partitions,
            replicas=replicas,
            config=plan.config_for(replicas),
        )
        for plan in plans
    )


def strimzi_users(acls: Iterable[Acl], namespace: str, cluster: str) -> str:
    def rule(acl: Acl) -> dict[str, Any]:
        kind = acl.resource[0].lower() + acl.resource[1:]
        resource = {"type": kind, "name": acl.name} | (
            {"patternType": "prefix"} if acl.is_prefix else {}
        )
        return {"resource": resource, "operations": [acl.operation]}

    return _documents(
        _resource(
            "KafkaUser",
            user_name(namespace, role),
            cluster,
            authentication={"type": "scram-sha-512"},
            authorization={"type": "simple", "acls": list(map(rule, theirs))},
        )
        for role, theirs in groupby(acls, lambda acl: acl.role)
    )


def user_name(namespace: str, role: str) -> str:
    return _kubernetes_name(f"{namespace}-{role}")


def _resource(kind: str, name: str, cluster: str, **spec: Any) -> dict[str, Any]:
    metadata = {"name": _kubernetes_name(name), "labels": {"strimzi.io/cluster": cluster}}
    return {"apiVersion": "kafka.strimzi.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _documents(resources: Iterable[dict[str, Any]]) -> str:
    """JSON is YAML too, and needs no care over quoting."""
    return "\n---\n".join(json.dumps(resource, indent=2) for resource in resources)


def _identifier(name: str) -> str:
    return "retry_" + re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _kubernetes_name(name: str) -> str:
    allowed = re.sub(r"[^a-z0-9.-]", "-", name.lower())
    return name if allowed == name else f"{allowed}-{crc32(name.encode()):08x}"
