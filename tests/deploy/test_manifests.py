"""All that can be proved of Compose, Helm and the alerts without a container engine."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import requests
import yaml

from kafka_retry.embedded.broker import free_port
from kafka_retry.keyring import new_key
from tests.support.deployment import ROOT, SERVICE, Process
from tests.support.waiting import until

ALERTS = (ROOT / "helm/files/alerts.yml").read_text()
EVERYTHING = {
    "envSecrets": ["database"],
    "tlsSecret": "tls",
    "encryptionSecret": "encryption",
    "workers": [
        {"namespace": "billing", "app": SERVICE, "relay": True, "keda": {"maxReplicas": 6}},
        {
            "namespace": "Web_Hooks",
            "drainSeconds": 60,
            "settings": {"handlers": {"h": {"topic": "t"}}},
        },
    ],
    "dashboard": {
        "enabled": True,
        "tokenSecret": "token",
        "ingress": {"enabled": True, "host": "retry.example"},
    },
    "monitoring": dict.fromkeys(["serviceMonitor", "alerts", "grafanaDashboard"], True)
    | {"prometheusUrl": "http://prometheus.example"},
}


def tool(name, *arguments, status=0, input=None):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([name, *arguments], cwd=ROOT, input=input, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def render(values):
    text = tool("helm", "template", "r", "helm", "-f", "-", input=json.dumps(values))
    return list(filter(None, yaml.safe_load_all(text)))


def test_compose_is_valid_and_publishes_only_on_loopback():
    services = json.loads(tool("docker-compose", "config", "--format", "json"))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {
        "127.0.0.1"
    }
    assert all("healthcheck" in service for service in services.values())
    mounts = [
        v for each in services.values() for v in each.get("volumes", ()) if v["type"] == "bind"
    ]
    assert len(mounts) == 5 and all(Path(mount["source"]).is_file() for mount in mounts)
    tool("promtool", "check", "config", "--syntax-only", "deploy/prometheus.yml")


def test_every_part_can_take_its_encryption_keys_from_a_secret():
    files = "-f", "docker-compose.yml", "-f", "deploy/compose-encryption.yml"
    services = json.loads(tool("docker-compose", *files, "config", "--format", "json"))["services"]
    for each in (service for service in services.values() if "build" in service):
        (secret,) = each["secrets"]
        assert each["environment"]["KAFKA_RETRY_ENCRYPTION_KEYS"] == f"file:{secret['target']}"
    for pod in (
        m["spec"]["template"]["spec"] for m in render(EVERYTHING) if "template" in m.get("spec", ())
    ):
        assert {"name": "encryption", "secret": {"secretName": "encryption"}} in pod["volumes"]
        for container in pod["containers"]:
            (mount,) = (m for m in container["volumeMounts"] if m["name"] == "encryption")
            assert f"file:{mount['mountPath']}/keys" in [v.get("value") for v in container["env"]]


def test_the_chart_lints_and_its_manifests_fit_kubernetes_schemas(tmp_path):
    (values := tmp_path / "values.json").write_text(json.dumps(EVERYTHING))
    tool("helm", "lint", "--strict", "helm", "-f", values)
    manifests = render(EVERYTHING)
    custom = {"ScaledObject", "ServiceMonitor", "PrometheusRule"}
    assert custom | {"Ingress", "Job", "PodDisruptionBudget"} <= {m["kind"] for m in manifests}
    for manifest in manifests:
        assert re.fullmatch("[a-z0-9-]{1,63}", manifest["metadata"]["name"])
        if manifest["kind"] not in custom:
            kubernetes_validate.validate(manifest, "1.33", strict=True)
    graces = {
        m["spec"]["template"]["spec"].get("terminationGracePeriodSeconds")
        for m in manifests
        if m["kind"] == "Deployment"
    }
    assert graces == {35, 75}


@pytest.mark.parametrize(
    "values",
    [
        {"workers": [{"namespace": "a", "replica": 2}]},
        {"workers": [{"namespace": "a"}, {"namespace": "a"}]},
        {"settings": {"kafka": {"sasl.password": "x"}}},
        {"workers": [{"namespace": "a"}], "dashboard": {"enabled": True}},
    ],
)
def test_wrong_values_are_refused(values):
    assert tool("helm", "template", "r", "helm", "-f", "-", input=json.dumps(values), status=1)


def test_alerts_fire_when_they_should_and_each_has_its_runbook():
    tool("promtool", "test", "rules", "tests/deploy/alerts_test.yml")
    headings = re.findall(r"^## (.+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    anchors = [heading.lower().replace(" ", "-") for heading in headings]
    linked = re.findall(r"runbook\.md#(\S+)", ALERTS)
    assert set(linked) == set(anchors) and len(linked) == ALERTS.count("alert:")


class Pod:
    """A rendered container as a local process, with loopback ports and folders for its own."""

    def __init__(self, live, container, volumes, config_maps, secrets):
        self.container = container
        self.ports = {
            port["name"]: (port["containerPort"], free_port())
            for port in container.get("ports", ())
        }
        folder = live.folder / f"pod-{len(live.processes)}"
        folder.mkdir()
        config = next(volume["configMap"]["name"] for volume in volumes if "configMap" in volume)
        for name, text in config_maps[config].items():
            (folder / name).write_text(text)
        (folder / "keys").write_text(secrets["encryption"]["keys"])
        local = dict.fromkeys(
            ("/etc/kafka-retry/config", "/etc/kafka-retry/encryption"), str(folder)
        )
        local["0.0.0.0"] = "127.0.0.1"
        local |= {str(theirs): str(ours) for theirs, ours in self.ports.values()}

        def here(text):
            return re.sub("|".join(map(re.escape, local)), lambda found: local[found[0]], text)

        env = {k: v for k, v in live.environment().items() if not k.startswith("KAFKA_RETRY_")}
        for source in container.get("envFrom", ()):
            env |= secrets[source["secretRef"]["name"]]
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            env[variable["name"]] = (
                secrets[secret["name"]][secret["key"]] if secret else here(variable["value"])
            )
        program = Path(sys.executable).with_name(*container["command"])
        self.process = Process(
            [program, *map(here, container["args"])], folder / "log", env=env, cwd=folder
        )
        live.processes.append(self.process)

    def get(self, port, path):
        try:
            return requests.get(f"http://127.0.0.1:{self.ports[port][1]}{path}")
        except requests.ConnectionError:
            assert self.process.poll() is None, self.process.log
            return None

    def passes_its_probes(self):
        probes = (
            self.container[f"{kind}Probe"]["httpGet"]
            for kind in ("startup", "liveness", "readiness")
        )
        return all(self.get(**probe) for probe in probes)


def test_the_rendered_commands_pass_their_probes_retry_a_task_and_export_every_metric(
    live, postgresql
):
    url = live.given["database_url"] = live.given["outbox_url"] = postgresql.new_database()
    settings = {name: live.given[name] for name in ("bootstrap_servers", "rule", "tiers")}
    settings |= {"partitions": 1, "retention": "1d"}
    live.produce(orders := live.make_topic("orders", retention_bytes=10**9), b"{}", key=b"k")
    push = {"consume": orders, "url": f"http://127.0.0.1:{free_port()}", "rule": "1h"}
    worker = {"namespace": live.namespace, "app": SERVICE, "relay": True}
    worker["settings"] = {"handlers": {"push": push}}
    manifests = render(EVERYTHING | {"settings": settings, "workers": [worker]})
    config_maps = {m["metadata"]["name"]: m["data"] for m in manifests if m["kind"] == "ConfigMap"}
    secrets = {
        "database": {"KAFKA_RETRY_DATABASE_URL": url, "KAFKA_RETRY_OUTBOX_URL": url},
        "encryption": {"keys": new_key()},
        "token": {"token": "a-token-of-some-length"},
    }

    def start(kind):
        specs = [m["spec"]["template"]["spec"] for m in manifests if m["kind"] == kind]
        return [
            Pod(live, c, s["volumes"], config_maps, secrets) for s in specs for c in s["containers"]
        ]

    assert [job.process.wait() for job in start("Job")] == [0, 0]
    pods = start("Deployment")
    assert [pod.container["name"] for pod in pods] == ["dashboard", "worker", "sink", "relay"]
    for pod in pods:
        until(pod.passes_its_probes)
    with live.database.begin() as connection:
        live.app.send("flaky", {"item": 1, "failures": 1}, within=connection)
    live.app.send("unknown")
    until(lambda: live.statuses().get("succeeded") and live.ledger.numbers(1) == [1, 2])

    used = ALERTS + (ROOT / "helm/files/grafana.json").read_text() + str(render(EVERYTHING))
    named = set(re.findall(r"\bkafka_retry_\w+", used))

    def missing():
        exported = "".join(pod.get("metrics", "/metrics").text for pod in pods)
        return named - set(re.findall(r"^(\w+)\{", exported, re.MULTILINE))

    until(lambda: not missing(), explain=missing)
    assert len(named) >= 12


def test_numbers_stay_integers_and_names_fit_keda():
    worker = {"namespace": "n" * 50, "keda": {"maxReplicas": 2}}
    settings = {"topic_config": {"segment.bytes": 104857600, "min.cleanable.dirty.ratio": 0.5}}
    manifests = render(EVERYTHING | {"settings": settings, "workers": [worker]})
    (scaler,) = (each for each in manifests if each["kind"] == "ScaledObject")
    deployments = [each["metadata"]["name"] for each in manifests if each["kind"] == "Deployment"]
    assert len(scaler["metadata"]["name"]) <= 54
    assert scaler["spec"]["scaleTargetRef"]["name"] in deployments
    files = [each["data"].get("kafka-retry.toml") for each in manifests if "data" in each]
    tables = {repr(tomllib.loads(text)["topic_config"]) for text in filter(None, files)}
    assert tables == {repr(dict(sorted(settings["topic_config"].items())))}
