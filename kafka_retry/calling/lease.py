"""Writing a lease before the work starts, and its result afterwards."""

from contextlib import suppress
from zlib import crc32

from kafka_retry.calling.sender import Sender, why_not_stored
from kafka_retry.core.decide import Outcome
from kafka_retry.core.errors import GiveUp, RetryAfter, Unavailable
from kafka_retry.core.event import (
    CALLER,
    FAILED,
    GAVE_UP,
    MAX_MESSAGE_LENGTH,
    SUCCEEDED,
    Event,
    clip,
)
from kafka_retry.core.leases import Token, lease_on, result_for
from kafka_retry.handlers.diagnostics import describe, host
from kafka_retry.handlers.handler import Handler
from kafka_retry.observe.logs import log
from kafka_retry.wire.ids import new_id
from kafka_retry.wire.records import Write, history_write


def result_write(
    sender: Sender, token: Token, outcome: Outcome, dropped_because: str = ""
) -> Write:
    result = result_for(token, outcome, sender.clock.now(), dropped_because)
    return Write(sender.settings.topics.leases, sender.encode(result), partition=token.partition)


def reported(error: BaseException | str | None, handler: Handler | None = None) -> Outcome:
    """The outcome of an attempt that ran elsewhere. With its handler, `on` applies too."""
    outcome = Outcome(SUCCEEDED if error is None else FAILED, new_id(), "", 0)
    if isinstance(error, BaseException):
        is_secret = bool(handler and handler.has_secrets)
        described = describe(error, is_secret)
        outcome.error_type, outcome.error_message, outcome.traceback, outcome.hidden = described
        outcome.name = GAVE_UP if isinstance(error, GiveUp) else FAILED
        outcome.retry_after = error.seconds if isinstance(error, RetryAfter) else None
        if handler:
            outcome.name, outcome.retry_after = handler.classify(error), handler.delay_after(error)
    elif error is not None:
        outcome.error_message = clip(str(error), MAX_MESSAGE_LENGTH)
    return outcome


def late_result(sender: Sender, token: str, error: BaseException | str | None) -> Write:
    return result_write(sender, Token.parse(token), reported(error))


class Lease:
    """Making one waits until it is stored, or raises `Unavailable`."""

    def __init__(
        self, sender: Sender, handler: Handler, task: Event, actor: str, began: float | None = None
    ) -> None:
        topics, window = (
            sender.settings.topics,
            handler.late_result or handler.in_force.policy.timeout,
        )
        lease = lease_on(task, window, bool(handler.late_result), new_id(), sender.clock.now())
        lease["actor"], lease["host"] = actor, host()
        # A worker can wait for Kafka, and in the outbox a lease could be overtaken by its result.
        may_detour = actor == CALLER
        partitions = sender.partitions(topics.leases, began, may_detour)
        partition = crc32(task["task_id"].encode()) % partitions
        if lease["secrets"]:
            sender.check_secrets(handler.name)
        value = sender.encode(lease)
        record = Write(topics.leases, value, None, {}, partition)
        self._sender = sender
        history = history_write(lease, sender.settings, value)
        in_outbox = sender.deliver([record], [history], began, may_detour=may_detour)
        number = task["attempt"] + 1
        self.token = Token(task["task_id"], task["generation"], number, partition, in_outbox)

    def end(self, outcome: Outcome, dropped_because: str = "", began: float | None = None) -> None:
        """The task is safe either way: without a result, it is retried at the lease's deadline."""
        try:
            write = result_write(self._sender, self.token, outcome, dropped_because)
            self._sender.deliver(
                [write], [], began, detour=self.token.in_outbox
            )  # behind its lease
        except Exception as error:
            why = why_not_stored(error)
            log.warning("task %s will be retried at its deadline: %s", self.token.task_id, why)

    def end_without_waiting(self, outcome: Outcome) -> bool:
        """False if that cannot be done, and `end` must be called."""
        if not self.token.in_outbox:
            with suppress(Unavailable):
                write = result_write(self._sender, self.token, outcome)
                self._sender.publisher.publish_later([write], promptly=True)
        return not self.token.in_outbox
