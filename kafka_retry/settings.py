"""Settings: arguments win over `KAFKA_RETRY_*` variables, which win over `kafka-retry.toml`."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ImportString,
    ValidationError,
    model_validator,
)

from kafka_retry.core.durations import Duration, parse_duration
from kafka_retry.core.errors import ConfigError
from kafka_retry.core.rules import parse_rule, parse_zone
from kafka_retry.core.tiers import LAST_STRETCH, Topics
from kafka_retry.keyring import Keyring, KeySource

_PREFIX = "KAFKA_RETRY_"
# Two variables that are read elsewhere, and those that Kubernetes sets for any Service whose name
# starts with ours. Its `metrics_port=tcp://...` can be told from our setting only by the value.
_NOT_A_SETTING = re.compile(
    r"(config|maven_url|port)=.*"
    r"|(\w*_)?(service_(host|port\w*)=.*|port_[0-9]+_(tcp|udp|sctp)\w*=.*|port=(tcp|udp|sctp)://.*)"
)
_TABLES = ("kafka", "producer", "consumer", "topic_config", "schema_registry")
# The promises rest on these librdkafka properties.
_FIXED = {
    "acks",
    "request.required.acks",
    "enable.idempotence",
    "delivery.report.only.error",
    "transactional.id",
    "group.id",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "auto.offset.reset",
    "isolation.level",
    "allow.auto.create.topics",
}


def _items(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _servers(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _dotted(table: Any) -> Any:
    """TOML reads an unquoted `security.protocol = ...` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": leaf for inner, leaf in _dotted(value).items()}
        else:
            flat[name] = value
    return flat


def _not_fixed(properties: dict[str, Any]) -> dict[str, Any]:
    if fixed := sorted(_FIXED & properties.keys()):
        raise ValueError(f"{fixed[0]} cannot be changed, since no task may be lost")
    return properties


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ValueError(f"{name!r:.60} must be 1 to 100 letters, digits, '.', '_' or '-'")
    return name


def _template(template: str) -> str:
    if template.count("{name}") != 1 or "{namespace}" not in template:
        raise ValueError("it must hold {namespace} and {name}, as in '{namespace}.retry.{name}'")
    _name(template.replace("{namespace}", "n").replace("{name}", "n"))
    return template


def _ladder(tiers: tuple[float, ...]) -> tuple[float, ...]:
    if not 0.5 <= min(tiers, default=0) <= LAST_STRETCH:
        raise ValueError("the shortest tier must be from 500ms to 1s")
    return tuple(sorted(set(tiers)))


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must start with http:// or https:// and name a host")
    return url


def _keys(source: Any) -> Any:
    is_list = isinstance(source, list | tuple) and all(isinstance(key, str) for key in source)
    if not (is_list or isinstance(source, str | None) or callable(source)):
        raise ValueError("give it text, a list of texts, or a function")
    Keyring(source, False)
    return source


def _default(text: str) -> Any:
    """A default as a user would write it; validation gives it the field's type."""
    return text


Seconds = Annotated[float, BeforeValidator(parse_duration)]
Period = Annotated[Seconds, Field(gt=0)]
Table = Annotated[dict[str, Any], BeforeValidator(_dotted), Field(repr=False)]
Properties = Annotated[Table, AfterValidator(_not_fixed)]


class TargetSettings(BaseModel):
    """A handler with no code; docs/protocol.md describes these."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: Annotated[str, AfterValidator(_http_url)] | None = None
    secret_env: str | None = None
    headers: dict[str, str] = {}
    topic: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")] | None = None

    rule: str | None = None
    timeout: str = "30s"
    deadline: str | None = None
    concurrency: int | None = None
    rate: str | None = None
    breaker: bool | None = None
    lane: str | None = None
    late_result: bool | str | None = None
    aliases: list[str] | None = None
    one_reader: bool = False
    consume: str | list[str] | None = None
    group: str | None = None
    start: Literal["earliest", "latest"] | None = None
    ordered: bool | None = None
    on_death: Literal["block", "continue"] | None = None

    @model_validator(mode="after")
    def _one_destination(self) -> Self:
        if bool(self.url) == bool(self.topic):
            raise ValueError("give it a url or a topic")
        if self.consume is not None and not self.url:
            raise ValueError("`consume` pushes a topic to a url")
        about_reading = self.model_fields_set & {"group", "start", "ordered", "on_death"}
        if self.consume is None and about_reading:
            raise ValueError(f"`{min(about_reading)}` needs `consume`")
        return self

    def why_not_back_to(self, topic: str) -> str:
        """For a record that was handed over from `topic`. Empty if it may be written here."""
        return (
            f"writing a record back to {topic} delivers it again to every group that reads that "
            "topic; use @app.consume or `consume`, or if it has no other reader, say "
            "one_reader = true"
        ) * (topic == self.topic and not self.one_reader)


class Settings(BaseModel):
    """docs/settings.md describes each of these."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, hide_input_in_errors=True
    )

    namespace: Annotated[str, AfterValidator(_name)]
    enabled: bool = True
    bootstrap_servers: Annotated[str, BeforeValidator(_servers), Field(min_length=1)] = (
        "localhost:9092"
    )
    database_url: str = Field(default="sqlite:///kafka-retry.db", repr=False)

    outbox_url: str | None = Field(default=None, repr=False)

    rule: str = "10s,30s,1m,5m,15m,1h"
    timezone: Annotated[str, AfterValidator(lambda name: parse_zone(name).key)] | None = None
    timeout: Period = _default("5m")
    max_retry_after: Seconds = _default("1d")
    publish_timeout: Annotated[Seconds, Field(ge=0.1, le=3600)] = _default("5s")

    concurrency: int = Field(default=16, ge=1)
    async_concurrency: int = Field(default=256, ge=1)
    drain: Seconds = _default("20s")
    stuck_after: Period = _default("2m")
    trim: bool = True
    max_blocked_keys: int = Field(default=250_000, ge=1)
    max_blocked_bytes: Annotated[ByteSize, Field(ge=1)] = _default("2GB")
    follow_control: bool = True
    history_retention: Period | None = None
    metrics_port: int | None = Field(default=None, ge=0, le=65535)
    log_format: Literal["text", "json"] = "text"
    metrics_host: str = "127.0.0.1"

    tiers: Annotated[tuple[Seconds, ...], BeforeValidator(_items), AfterValidator(_ladder)] = (
        _default("1s,2s,5s,10s,30s,1m,5m,15m,1h,6h")
    )
    topic_template: Annotated[str, AfterValidator(_template)] = "{namespace}.retry.{name}"
    group_template: Annotated[str, AfterValidator(_template)] = "{namespace}.retry.{name}"
    partitions: int = Field(default=2, ge=1)
    replicas: int | None = Field(default=None, ge=1)
    retention: Period | None = None

    oauth_callback: ImportString[Callable[[str], Any]] | None = None
    kafka: Properties = {}
    producer: Properties = {}
    consumer: Properties = {}
    topic_config: Table = {}
    schema_registry: Table = {}

    encryption_keys: Annotated[Any, AfterValidator(_keys)] = Field(default=None, repr=False)
    encryption: Literal["on", "off"] = "on"
    forget_within: Annotated[Seconds, Field(ge=4)] = _default("1d")
    history_headers: Annotated[tuple[str, ...], BeforeValidator(_items)] = ()
    token: Annotated[str, Field(min_length=16)] | None = Field(default=None, repr=False)
    handlers: dict[str, TargetSettings] = Field(default={}, repr=False)

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        parse_rule(self.rule, self.timezone)
        return self

    @cached_property
    def topics(self) -> Topics:
        return Topics(self.topic_template, self.namespace, self.tiers)

    @cached_property
    def registry_config(self) -> str:
        return json.dumps(self.schema_registry, sort_keys=True)

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self.encryption_keys, self.encryption == "on")

    @property
    def sweep_interval(self) -> float:
        """A removal waits for a segment to age, for a write that closes it, and for the cleaner."""
        return self.forget_within / 4

    def check_may_store_secrets(self, whose: str) -> None:
        if self.encryption == "on" and not self.encryption_keys:
            raise ConfigError(
                f"{whose} has a secret, which Kafka would keep in the clear: set encryption_keys "
                f"({_PREFIX}ENCRYPTION_KEYS) to what `kafka-retry keys new` prints, or say "
                'encryption = "off"'
            )

    def group(self, name: str) -> str:
        """The id of a consumer group or a transaction."""
        return self.group_template.format(namespace=self.namespace, name=name)


class SettingArguments(TypedDict, total=False):
    """The settings as `RetryApp` takes them. `None` means that one is not given."""

    enabled: bool | None
    bootstrap_servers: str | Sequence[str] | None
    database_url: str | None
    outbox_url: str | None
    rule: str | None
    timezone: str | None
    timeout: Duration | None
    max_retry_after: Duration | None
    publish_timeout: Duration | None
    concurrency: int | None
    async_concurrency: int | None
    drain: Duration | None
    stuck_after: Duration | None
    trim: bool | None
    max_blocked_keys: int | None
    max_blocked_bytes: int | str | None
    follow_control: bool | None
    history_retention: Duration | None
    metrics_port: int | None
    log_format: Literal["text", "json"] | None
    metrics_host: str | None
    tiers: str | Sequence[Duration] | None
    topic_template: str | None
    group_template: str | None
    partitions: int | None
    replicas: int | None
    retention: Duration | None
    oauth_callback: str | Callable[[str], Any] | None
    kafka: dict[str, Any] | None
    producer: dict[str, Any] | None
    consumer: dict[str, Any] | None
    topic_config: dict[str, Any] | None
    schema_registry: dict[str, Any] | None
    encryption_keys: KeySource | None
    encryption: Literal["on", "off"] | None
    forget_within: Duration | None
    history_headers: str | Sequence[str] | None
    token: str | None
    handlers: dict[str, dict[str, Any]] | None


def load_settings(**arguments: Any) -> Settings:
    """Settings from all three sources. An argument of `None` is one that was not given."""
    values: dict[str, Any] = {}
    given = {name: value for name, value in arguments.items() if value is not None}
    _refuse_unknown(given, "")
    for source in _from_file(), _from_environment(), given:
        for name, value in source.items():
            both_tables = isinstance(value, dict) and isinstance(values.get(name), dict)
            both_tables &= name in _TABLES
            values[name] = _dotted(values[name]) | _dotted(value) if both_tables else value
    if "namespace" not in values:
        raise ConfigError(f"no namespace: pass one, or set {_PREFIX}NAMESPACE")
    try:
        return Settings(**values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        path = error["loc"][: 3 if error["loc"][:1] == ("handlers",) else 1]
        name = ".".join(map(str, path)) or "rule"
        message = error["msg"].removeprefix("Value error, ")
        raise ConfigError(f"bad setting {name}: {message}") from None


def _from_file() -> dict[str, Any]:
    named = os.environ.get(f"{_PREFIX}CONFIG")
    path = Path(named or "kafka-retry.toml")
    if not named and not path.exists():
        return {}
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise ConfigError(f"cannot read {path}: save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
    _refuse_unknown(values, f" in {path}")
    for table in _TABLES:
        # A line added at the end of the file lands in the last table, and would be ignored.
        if isinstance(entries := values.get(table), dict):
            for name in entries.keys() & Settings.model_fields.keys():
                if not isinstance(entries[name], dict):
                    raise ConfigError(f"the setting {name} in {path} belongs above [{table}]")
    return values


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable, value in os.environ.items():
        if not variable.startswith(_PREFIX) or not value:
            continue
        whole_name = variable.removeprefix(_PREFIX).lower()
        if _NOT_A_SETTING.fullmatch(f"{whole_name}={value}"):
            continue
        name, _, entry = whole_name.partition("__")
        if entry and name in _TABLES:
            values.setdefault(name, {})[entry.replace("_", ".")] = value
        elif name in _TABLES:
            raise ConfigError(f"{variable} needs a property's name, as in {variable}__CLIENT_ID")
        else:
            _refuse_unknown({name: value}, f" in {variable}")
            values[name] = value
    return values


def _refuse_unknown(values: dict[str, Any], where: str) -> None:
    for name in values:
        if name not in Settings.model_fields:
            close = get_close_matches(name.lower(), Settings.model_fields, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise ConfigError(f"unknown setting {name!r}{where}{hint}")
