"""TLS, SCRAM, client certificates and OAuth on a real broker, under exactly the printed ACLs."""

import json
import subprocess

import pytest
import yaml
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from kafka_retry import NotScheduled
from kafka_retry.embedded import EmbeddedKafka
from kafka_retry.embedded.broker import free_port
from tests.support.deployment import SERVICE, Deployment
from tests.support.waiting import until

PASSWORD = "hunter2-hunter2"
SECURITY = "org.apache.kafka.common.security"
TOKENS = """
import base64, json, time

def token(_):
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": "oauth-caller", "iat": now, "exp": now + 600}
    encoded = (base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") for p in parts)
    return ".".join(encoded) + ".", now + 600

calls = 0

def flaky(config):
    # Short-lived tokens, and every third fetch fails once the worker is under way.
    global calls
    calls += 1
    if calls > 8 and calls % 3 == 0:
        raise ConnectionError("the identity provider is down")
    return token(config)[0], time.time() + 2
"""


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Its plaintext listener, which only the tests' set-up uses, has every right."""
    folder = tmp_path_factory.mktemp("tls")
    for name in "broker", "certified":
        subject = "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"
        files = "-keyout", f"{name}.key", "-out", f"{name}.crt"
        command = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "broker.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.crt").read_text()
    )
    ports = {name: free_port() for name in ("SASL_SSL", "SSL")}
    properties = {
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,"
        + ",".join(f"{name}:{name}" for name in ("PLAINTEXT", *ports)),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "certified.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-256,OAUTHBEARER",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": (
            f"{SECURITY}.scram.ScramLoginModule required;"
        ),
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    with EmbeddedKafka(properties=properties, listeners=ports) as kafka:
        kafka.tls, kafka.addresses = (
            folder,
            {name: f"127.0.0.1:{port}" for name, port in ports.items()},
        )
        yield kafka


@pytest.fixture
def live(secured, namespace, tmp_path):
    with Deployment(secured, namespace, tmp_path, tiers="1s,2s,1h") as deployment:
        deployment.create_topics()
        yield deployment


def over_tls(live, protocol, **properties):
    trust = {"security_protocol": protocol, "ssl_ca_location": live.kafka.tls / "broker.crt"}
    passed = {f"kafka__{name}": value for name, value in (trust | properties).items()}
    return {"bootstrap_servers": live.kafka.addresses[protocol], **passed}


def grant(live, role, user, without=None, **settings):
    acls = live.json("topics", "acls", "--role", role, **settings)
    bindings = [
        AclBinding(
            acl["resource"].replace("Id", "_id"),
            acl["name"],
            "literal",
            f"User:{user}",
            "*",
            acl["operation"].replace("Configs", "_configs"),
            "allow",
        )
        for acl in acls
        if without not in (acl["operation"], (acl["operation"], acl["name"]))
    ]
    for made in live.admin.create_acls(bindings).values():
        made.result()
    theirs = AclBindingFilter("any", None, "any", f"User:{user}", None, "any", "any")
    until(lambda: len(live.admin.describe_acls(theirs).result()) >= len(bindings))


def scram_user(live, role, without=None, password=PASSWORD):
    """The settings of a new user who has that role's ACLs."""
    user = f"{live.namespace}-{role}-{len(live.processes)}-{free_port()}"
    credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
    upsertion = UserScramCredentialUpsertion(user, credential, PASSWORD.encode())
    live.admin.alter_user_scram_credentials([upsertion])[user].result()
    grant(live, role, user, without)
    login = {"sasl_mechanism": "SCRAM-SHA-256", "sasl_username": user, "sasl_password": password}
    return over_tls(live, "SASL_SSL", **login)


def app_with(live, settings):
    kafka = {
        k[7:].replace("_", "."): str(v) for k, v in settings.items() if k.startswith("kafka__")
    }
    return live.new_app(bootstrap_servers=settings["bootstrap_servers"], kafka=kafka)


@pytest.mark.parametrize("may_trim", [True, False])
def test_the_main_flow_under_the_least_acls(live, may_trim):
    worker = live.worker(**scram_user(live, "worker", without=None if may_trim else "Delete"))
    sink, operator = live.sink(**scram_user(live, "sink")), scram_user(live, "operator")
    caller = app_with(live, scram_user(live, "caller"))
    caller.retry("flaky", rule="1s", suppress=True)(lambda item, failures: 1 / 0)(1, 3)
    waiting = [caller.send("flaky", {"item": item}, delay="1h", key=item) for item in (2, 3)]
    until(lambda: live.statuses() == {"dead": 1, "waiting": 2})

    live.cli("dlt", "replay", "--yes", **operator)
    live.cli("tasks", "run-now", waiting[0], **operator)
    live.cli("tasks", "cancel", waiting[1], **operator)
    live.cli("config", "set", "attempts=9", **operator)
    until(lambda: live.statuses() == {"succeeded": 2, "cancelled": 1})
    until(lambda: caller._runtime.handlers["flaky"].in_force.policy.rule.retries == 8)
    assert len(live.json("status", **operator)[0]["workers"]) == 1
    if may_trim:
        until(lambda: sum(live.offsets(live.topics.tiers[0], earliest=True).values()) == 2)
    else:
        worker.wait_for("cannot be trimmed")
    worker.stop()
    assert "uthorization" not in sink.log + worker.log * may_trim
    assert PASSWORD not in worker.log + sink.log


def test_a_wrong_password_or_a_missing_acl_is_named(live):
    wrong = scram_user(live, "worker", password="wrong-hunter2")
    (line,) = live.cli("worker", SERVICE, status=1, **wrong).stderr.splitlines()
    assert "Authentication failed" in line and "hunter2" not in line
    with pytest.raises(NotScheduled, match="Authentication failed"):
        app_with(live, wrong).send("flaky")

    inbox, group = live.topics.inbox, live.app.settings.group("workers")
    with pytest.raises(NotScheduled, match=f"{inbox}.*authorization failed"):
        app_with(live, scram_user(live, "caller", without=("Write", inbox))).send("flaky")
    for name in inbox, group:
        lacking = scram_user(live, "worker", without=("Read", name))
        last = live.cli("worker", SERVICE, status=1, **lacking).stderr.splitlines()[-1]
        assert name in last and "uthoriz" in last


def test_client_certificates_and_oauth_tokens(live):
    grant(live, "caller", "CN=certified")
    tls = live.kafka.tls
    certificate = {
        "ssl_certificate_location": tls / "certified.crt",
        "ssl_key_location": tls / "certified.key",
    }
    live.cli("submit", "flaky", **over_tls(live, "SSL", **certificate))
    assert "SSL" in live.cli("status", status=1, **over_tls(live, "SSL")).stderr

    grant(live, "caller", "oauth-caller")
    (live.folder / "tokens.py").write_text(TOKENS)
    oauth = over_tls(live, "SASL_SSL", sasl_mechanism="OAUTHBEARER")
    live.cli("submit", "flaky", oauth_callback="tokens:token", **oauth)
    assert live.writes(live.topics.inbox) == 2

    grant(live, "worker", "oauth-caller")
    worker = live.worker(oauth_callback="tokens:flaky", **oauth).joined()
    until(lambda: worker.log.count("the identity provider is down") >= 3)
    task_id = live.app.send("flaky", {"item": 1}, delay="3s")
    live.app.cancel("flaky", 1)
    until(lambda: "cancelled" in [event["kind"] for event in live.history(task_id)])


def test_terraform_and_strimzi_say_the_same_as_the_plain_lists(live):
    for command, resource in ("print", "kafka_topic"), ("acls", "kafka_acl"):
        terraform = json.loads(live.cli("topics", command, "--format", "terraform").stdout)
        strimzi = list(
            yaml.safe_load_all(live.cli("topics", command, "--format", "strimzi").stdout)
        )
        if command == "acls":
            strimzi = [acl for user in strimzi for acl in user["spec"]["authorization"]["acls"]]
        assert (
            len(terraform["resource"][resource])
            == len(strimzi)
            == len(live.json("topics", command))
        )
