"""Topics on clusters that are not whole, or that refuse things."""

import time
from concurrent.futures import Future
from threading import Event
from urllib.request import urlopen

import psutil
import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic

from kafka_retry import NotScheduled, Unavailable
from kafka_retry.embedded.broker import EmbeddedKafka, free_port
from kafka_retry.kafka import topic_checks, topics
from kafka_retry.settings import load_settings
from tests.support.deployment import Deployment
from tests.support.waiting import until


def refusal(code, text):
    (future := Future()).set_exception(KafkaException(KafkaError(code, text)))
    return future


class Restricted:
    """A real cluster, behind the refusals of hosted ones."""

    def __init__(self, admin, *refused):
        self._admin, self._refused = admin, refused

    def __getattr__(self, name):
        return getattr(self._admin, name)

    def create_topics(self, wanted, **options):
        for key in filter(wanted[0].config.__contains__, self._refused):
            return {t.topic: refusal(KafkaError.POLICY_VIOLATION, f"no {key}") for t in wanted}
        return self._admin.create_topics(wanted, **options)

    def incremental_alter_configs(self, resources):
        return {each: refusal(KafkaError._UNSUPPORTED_FEATURE, "no") for each in resources}


def problems(admin, settings):
    return list(topic_checks.check(admin, topics.read_configs(admin, settings), settings))


def test_a_new_namespace_takes_few_partitions_and_any_setting_can_be_left_out():
    assert sum(topic.partitions for topic in topics.in_use(load_settings(namespace="n"))) == 27
    settings = load_settings(namespace="n", topic_config={"min.insync.replicas": "default"})
    assert "min.insync.replicas" not in topics.plan(settings)[0].config_for(3)


def test_replay_and_leases_topics_are_made_when_first_needed(live):
    def optional():
        return {live.topics.replay, live.topics.leases} & live.admin.list_topics().topics.keys()

    ran = []
    task = live.app.retry("h", rule="none")(lambda: ran.append(1) or 1 / 0)
    live.app.configure(consumer={"topic.metadata.refresh.interval.ms": 600_000})
    with live.app.worker():
        task.submit()
        until(live.dead)
        live.cli("topics", "check")
        assert not optional()
        live.cli("dlt", "replay", "--yes")
        until(lambda: len(ran) == 2)
    assert optional() == {live.topics.replay}
    live.app.retry("ahead", write_ahead=True)(lambda: None)()
    assert len(optional()) == 2


def test_a_broker_that_is_down_costs_new_topics_no_replica_and_others_no_trimming(tmp_path):
    with (
        EmbeddedKafka(nodes=3) as kafka,
        Deployment(kafka, "short", tmp_path, tiers="1s", partitions=1) as live,
    ):
        lost, config = live.topics.named("1h"), topics.plan(live.app.settings)[0].config
        on_the_third = NewTopic(lost, 1, replica_assignment=[[3]], config=config)
        live.admin.create_topics([on_the_third])[lost].result()
        live.produce(lost, b"", headers={"due_at": str(int(time.time() + 3600) * 10**6)})
        kafka.nodes[2].stop()
        until(lambda: len(live.admin.list_topics(timeout=10).brokers) == 2)
        live.cli("topics", "create")
        until(lambda: {each.topic for each in problems(live.admin, live.app.settings)} == {lost})
        inbox = live.admin.list_topics().topics[live.topics.inbox]
        assert len(inbox.partitions[0].replicas) == 3

        live.worker()
        live.send_all("flaky", ({"item": item} for item in range(10)))
        until(lambda: live.offsets(live.topics.inbox, earliest=True) == {0: 10})

        live.alter(live.topics.inbox, "min.insync.replicas", 1)
        said = live.cli("topics", "check", status=1).stdout
        for name in lost, live.topics.inbox:
            assert f"{name}: an acknowledged task can rest on one disk" in said


@pytest.mark.filterwarnings("ignore:alter_configs")
def test_what_a_cluster_refuses_is_left_out_or_named(live):
    live.given |= {"tiers": "1s", "partitions": 1}
    with pytest.raises(Unavailable, match=r"no cleanup\.policy; `topic_config`"):
        topics.create_missing(Restricted(live.admin, "cleanup.policy"), live.app.settings)
    admin = Restricted(live.admin, "min.insync.replicas", "unclean.leader.election.enable")
    topics.create_missing(admin, live.app.settings)
    assert problems(admin, live.app.settings) == []
    configs = topics.read_configs(admin, live.app.settings)
    del configs[live.topics.inbox]["retention.ms"], configs[live.topics.dlt]["max.message.bytes"]
    (hidden,) = topic_checks.check(admin, configs, live.app.settings)
    assert "hides its retention.ms" in hidden.text

    # Without DeleteRecords, the advice is to set these two.
    assert "grows for ever" in live.cli("topics", "check", trim=False, status=1).stdout
    settings = live.new_app(trim=False, retention="2d").settings
    topic_checks.apply(admin, problems(admin, settings))
    until(lambda: not problems(admin, settings))
    config = topics.read_configs(admin, settings)[live.topics.inbox]
    assert (config["retention.ms"], config["message.timestamp.type"]) == (
        "172800000",
        "LogAppendTime",
    )


def test_the_dashboard_outlives_an_abort_of_its_group_requests(live):
    def helpers():
        return psutil.Process(server.pid).children()[0].children()

    live.create_topics()
    server = live.spawn(*live.command, "serve", "--port=0")
    url = server.wait_for(r"serving at (\S+)")[1]
    until(lambda: b"No worker is running" in urlopen(url).read())
    (first,) = helpers()
    first.kill()
    live.worker()
    until(lambda: b" partitions" in urlopen(url).read())
    last = helpers()
    assert last != [first] and server.poll() is None
    server.kill()
    until(lambda: not last[0].is_running() or last[0].status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("trouble", ["raised OSError: no provider", "has not answered"])
def test_a_failing_token_callback_is_named_to_the_caller(live, trouble):
    def callback(_):
        if "raised" not in trouble:
            released.wait()
        raise OSError("no provider")

    released = Event()
    oauth = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER"}
    servers = f"127.0.0.1:{free_port()}"
    app = live.new_app(
        kafka=oauth, oauth_callback=callback, bootstrap_servers=servers, publish_timeout="2s"
    )
    with pytest.raises(NotScheduled, match=f"oauth_callback {trouble}"):
        app.send("h")
    released.set()
