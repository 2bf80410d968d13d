"""Admin requests about a consumer group.

librdkafka can abort its process if a connection drops during one (its issue 4605). So a command
that watches a cluster through its outages has them made by a helper process, which is replaced.
"""

import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from kafka_retry.core.offsets import Commit, Name
from kafka_retry.kafka import clients
from kafka_retry.kafka.clients import REQUEST_TIMEOUT
from kafka_retry.settings import Settings

type Question[T] = Callable[[AdminClient, str], T]

_helpers: dict[str, tuple[Connection, threading.Lock]] = {}  # by namespace


def commits(admin: AdminClient, group: str) -> dict[Name, Commit]:
    request = [ConsumerGroupTopicPartitions(group)]
    answer = admin.list_consumer_group_offsets(request, request_timeout=REQUEST_TIMEOUT)[group]
    return {
        (tp.topic, tp.partition): Commit(tp.offset, tp.metadata or "")
        for tp in answer.result().topic_partitions
        if tp.offset >= 0
    }


def members(admin: AdminClient, group: str) -> dict[str, int]:
    """Each with the number of partitions that it has."""
    answer = admin.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT)[group]
    try:
        found = answer.result().members
    except KafkaException as error:
        if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        found = []
    return {
        f"{m.client_id} {m.member_id}": len(m.assignment.topic_partitions) if m.assignment else 0
        for m in found
    }


def ask[T](admin: AdminClient, settings: Settings, question: Question[T], group: str) -> T:
    if settings.namespace not in _helpers:
        return question(admin, group)
    helper, lock = _helpers[settings.namespace]
    with lock:
        helper.send((question, group))
        answer: T
        answer, error = helper.recv()
    if error:
        raise KafkaException(KafkaError(*error))
    return answer


def isolate(namespaces: Sequence[Settings]) -> None:
    """For a command's own process, before it has any client. The helpers end when it does."""
    for settings in namespaces:
        ours, theirs = Pipe()
        if os.fork():
            theirs.close()
            _helpers[settings.namespace] = ours, threading.Lock()
            continue
        try:
            for connection in ours, *(each for each, _ in _helpers.values()):
                connection.close()
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or a pipe's reader would wait for it
            _keep_a_helper(settings, theirs)
        finally:
            os._exit(0)


def _keep_a_helper(settings: Settings, asker: Connection) -> None:
    """This process has no client, so it can safely fork a new helper when one dies."""
    while True:
        mine, its = Pipe()
        if not (helper := os.fork()):
            mine.close()
            asker.close()
            _answer(settings, its)
            os._exit(0)
        its.close()
        _pass_on(asker, mine)
        mine.close()
        os.waitpid(helper, 0)


def _pass_on(asker: Connection, helper: Connection) -> None:
    """Until the helper dies. It raises once the command has ended."""
    while True:
        request = asker.recv()
        try:
            helper.send(request)
            reply = helper.recv()
        except EOFError, OSError:
            asker.send((None, (KafkaError._TRANSPORT, "the request was cut short")))
            return
        asker.send(reply)


def _answer(settings: Settings, asker: Connection) -> None:
    with suppress(EOFError), ExitStack() as stack:
        admin = None
        while request := asker.recv():
            reply: Any
            try:
                if admin is None:
                    admin = stack.enter_context(clients.admin(settings))
                admin.poll(0)  # for OAuth tokens
                reply = request[0](admin, request[1]), None
            except Exception as error:
                is_kafkas = isinstance(error, KafkaException)
                code = error.args[0].code() if is_kafkas else KafkaError._TRANSPORT
                reply, admin = (None, (code, clients.describe(error))), None
                stack.close()
            asker.send(reply)
