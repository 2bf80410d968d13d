"""A handler's settings in force: live ones win over its options, which win over the app's."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from kafka_retry.core.decide import Policy
from kafka_retry.core.durations import parse_duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.overrides import parse_override, parse_rate
from kafka_retry.core.rules import parse_rule
from kafka_retry.handlers.options import Options
from kafka_retry.settings import Settings

_DEFAULT_LOCAL_RULE = "100ms,500ms,2s"
_RULE_FOR_ADDED_ATTEMPTS = "10s"


@dataclass(frozen=True, slots=True)
class InForce:
    """It is replaced whole, so that no thread sees half of a change."""

    policy: Policy
    local_policy: Policy
    local_only: bool
    concurrency: int
    rate: float
    enabled: bool


def resolve(
    options: Options,
    settings: Settings,
    overrides: Mapping[str, str],
    is_async: bool,
    success_kind: str,
) -> InForce:
    live: dict[str, Any] = {}
    for field, text in overrides.items():
        with suppress(ConfigError):  # from a later version
            live[field] = parse_override(field, str(text))

    timeout = parse_duration(options["timeout"]) if "timeout" in options else settings.timeout
    default = settings.async_concurrency if is_async else settings.concurrency
    if timeout <= 0 or options.get("concurrency", default) < 1:
        raise ValueError("timeout and concurrency must be above zero")

    rule = live.get("rule") or parse_rule(options.get("rule", settings.rule), settings.timezone)
    if "attempts" in live:
        delays = rule if rule.retries else parse_rule(_RULE_FOR_ADDED_ATTEMPTS)
        rule = replace(delays, retries=live["attempts"] - 1)
    deadline = parse_duration(options.get("deadline", "0s"))
    timeout = live.get("timeout", timeout)
    policy = Policy(rule, timeout, settings.max_retry_after, deadline, success_kind)

    is_leased = options.get("write_ahead") or options.get("late_result")
    where = None if is_leased else live.get("retries")
    local_rule = options.get("local_rule", _DEFAULT_LOCAL_RULE if where == "local" else "none")
    return InForce(
        policy,
        replace(policy, rule=parse_rule("none" if where == "kafka" else local_rule)),
        where == "local" if where else options.get("local_only", False),
        live.get("concurrency", options.get("concurrency", default)),
        live.get("rate", parse_rate(options["rate"]) if "rate" in options else inf),
        settings.enabled and live.get("enabled", True),
    )
