from pathlib import Path

import pytest

from kafka_retry import ConfigError, RetryApp
from kafka_retry.kafka.registry import registry_of
from kafka_retry.settings import SettingArguments, Settings, load_settings

FILE = """
namespace = "billing"
partitions = 3
timeout = "1m"
tiers = ["1s", "1m"]

[kafka]
security.protocol = "SSL"
"client.id" = "file"
"""


@pytest.mark.parametrize("saved", [FILE.encode(), FILE.replace("\n", "\r\n").encode("utf-8-sig")])
def test_arguments_beat_the_environment_which_beats_the_file(monkeypatch, saved):
    Path("kafka-retry.toml").write_bytes(saved)
    monkeypatch.setenv("KAFKA_RETRY_PARTITIONS", "4")
    monkeypatch.setenv("KAFKA_RETRY_TIMEOUT", "2m")
    monkeypatch.setenv("KAFKA_RETRY_KAFKA__CLIENT_ID", "environment")
    settings = load_settings(timeout="3m")
    assert (settings.namespace, settings.partitions, settings.timeout) == ("billing", 4, 180)
    assert settings.topics.tiers == ["billing.retry.1s", "billing.retry.1m"]
    assert settings.kafka == {"security.protocol": "SSL", "client.id": "environment"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"timeot": "1s"}, "'timeot'; did you mean timeout"),
        ({"timeout": 30}, "timeout: 30 is not a duration"),
        ({"rule": "10"}, "bad rule '10'"),
        ({"rule": "onTime-01:00:00-1"}, "time zone"),
        ({"timezone": "Berlin"}, "timezone: 'Berlin'"),
        ({"tiers": "1m,1h"}, "tiers: the shortest"),
        ({"namespace": "a b"}, "namespace: 'a b'"),
        ({"topic_template": "retry"}, "topic_template"),
        ({"producer": {"acks": 1}}, "acks cannot be changed"),
    ],
)
def test_a_wrong_setting_gets_one_line_that_names_it(given, message):
    with pytest.raises(ConfigError, match=message) as caught:
        RetryApp(**{"namespace": "billing"} | given)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partition = 3", "'partition' in kafka-retry.toml; did you mean partitions"),
        ("rule = 10s", "cannot read kafka-retry.toml.*line 1"),
        ('[topic_config]\nrule = "1s"', r"rule in kafka-retry.toml belongs above \[topic_config\]"),
    ],
)
def test_a_wrong_file_is_named(text, message):
    Path("kafka-retry.toml").write_text(text + "\n")
    with pytest.raises(ConfigError, match=message):
        RetryApp("billing")


def test_a_misspelt_variable_is_refused_but_those_of_kubernetes_are_not(monkeypatch):
    monkeypatch.setenv("KAFKA_RETRY_SERVICE_HOST", "x")
    monkeypatch.setenv("KAFKA_RETRY_DASHBOARD_PORT_80_TCP_ADDR", "x")
    RetryApp("billing")
    monkeypatch.setenv("KAFKA_RETRY_BOOTSTRAP_SERVER", "x")
    with pytest.raises(ConfigError, match="KAFKA_RETRY_BOOTSTRAP_SERVER; did you mean"):
        RetryApp("billing")


def test_credentials_stay_out_of_the_repr():
    secret = {"database_url": "postgresql://u:hunter2@h/d", "kafka": {"sasl.password": "hunter2"}}
    assert "hunter2" not in repr(load_settings(namespace="billing", **secret))


@pytest.mark.parametrize("service", ["", "METRICS_", "KAFKA__", "WORKER_2_", "DATABASE_URL_"])
def test_the_variables_of_any_kubernetes_service_are_ignored(monkeypatch, service):
    address = "tcp://10.0.0.1:80"
    injected = {"SERVICE_HOST": "10.0.0.1", "SERVICE_PORT": "80", "SERVICE_PORT_HTTP": "80"}
    injected |= {"PORT": address, "PORT_80_TCP": address, "PORT_80_TCP_PORT": "80"}
    clean = RetryApp("a").settings
    for name, value in injected.items():
        monkeypatch.setenv(f"KAFKA_RETRY_{service}{name}", value)
    assert RetryApp("a").settings.model_dump() == clean.model_dump()


def test_every_setting_is_a_typed_argument():
    assert {"namespace", *SettingArguments.__annotations__} == set(Settings.model_fields)


def test_numbers_for_the_registry_come_from_the_environment_as_numbers(monkeypatch):
    monkeypatch.setenv("KAFKA_RETRY_SCHEMA_REGISTRY__URL", "http://127.0.0.1:1")
    monkeypatch.setenv("KAFKA_RETRY_SCHEMA_REGISTRY__MAX_RETRIES", "2")
    monkeypatch.setenv("KAFKA_RETRY_SCHEMA_REGISTRY__TIMEOUT", "2.5")
    client = registry_of(load_settings(namespace="n"))._client._rest_client
    assert (client.max_retries, client.timeout) == (2, 2.5)
