"""Storing a record that the user's own Kafka consumer failed on."""

from typing import Any

from kafka_retry.calling.lease import reported, result_write
from kafka_retry.calling.sender import Sender, why_not_stored
from kafka_retry.core.errors import NotScheduled, Unavailable
from kafka_retry.core.leases import Token, is_token
from kafka_retry.handlers.handler import Handler
from kafka_retry.handlers.records import TOKEN_HEADER, KafkaRecord, task_for


def hand_over(
    sender: Sender,
    name: str,
    handler: Handler | None,
    message: Any,
    error: BaseException | str,
    began: float | None = None,
) -> str:
    """Returns the task's id, or raises `NotScheduled` from `error`."""
    try:
        if sender.is_switched_off(handler.name if handler else name):
            raise Unavailable("it is switched off")
        record = message if isinstance(message, KafkaRecord) else KafkaRecord.of(message)
        target = sender.settings.handlers.get(name)
        if target and (unsafe := target.why_not_back_to(record.topic)):
            raise Unavailable(unsafe)
        failure = reported("" if error is None else error, handler)
        if is_token(text := record.header(TOKEN_HEADER)):
            sender.deliver([result_write(sender, token := Token.parse(text), failure)], [], began)
            return token.task_id
        sender.send([task := task_for(name, record, failure, sender.clock.now())], began)
        return task["task_id"]
    except Exception as why:
        refusal = (
            why if isinstance(why, NotScheduled) else sender.refusal(name, why_not_stored(why))
        )
        raise refusal from (error if isinstance(error, BaseException) else None)
