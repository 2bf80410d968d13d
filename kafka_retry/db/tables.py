"""The tables. docs/history.md describes the columns of the tasks, and of the attempts' view."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    column,
    table,
)

from kafka_retry.db.types import LONG_BYTES, LONG_TEXT, SERIAL, TABLE_OPTIONS, Moment, name

metadata = MetaData()

tasks = Table(
    "kafka_retry_tasks",
    metadata,
    Column("namespace", name(100), primary_key=True),
    Column("task_id", name(36), primary_key=True),
    Column("handler", name(200), nullable=False),
    Column("key", name(255)),
    Column("lane", name(255)),
    Column("arguments", LONG_TEXT),
    Column("status", name(16), nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("next_due_at", Moment),
    Column("error_type", name(200)),
    Column("error_message", Text),
    Column("reason", Text),
    Column("created_at", Moment, nullable=False),
    Column("updated_at", Moment, nullable=False),
    Column("version", BigInteger, nullable=False),
    Index("kafka_retry_tasks_by_key", "namespace", "key"),
    Index("kafka_retry_tasks_by_status", "namespace", "status", "updated_at"),
    **TABLE_OPTIONS,
)

attempts = Table(
    "kafka_retry_attempt_rows",
    metadata,
    Column("namespace", name(100), primary_key=True),
    Column("task_id", name(36), primary_key=True),
    Column("event_id", name(36), primary_key=True),
    Column("number", Integer),
    Column("generation", Integer, nullable=False),
    Column("outcome", name(16), nullable=False),
    Column("started_at", Moment, nullable=False),
    Column("duration", Double),
    Column("lateness", Double),
    Column("error_type", name(200)),
    Column("error_message", Text),
    Column("traceback", Text),
    Column("host", name(255)),
    Column("next_due_at", Moment),
    Column("reason", Text),
    Column("actor", name(255)),
    Column("arguments_before", LONG_TEXT),
    Column("arguments_after", LONG_TEXT),
    Column("stack_id", BigInteger),  # with these, instead of `traceback`
    Column("cause_1", Text),
    Column("cause_2", Text),
    Column("cause_3", Text),
    **TABLE_OPTIONS,
)

stacks = Table(
    "kafka_retry_stacks",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("text", Text, nullable=False),
    **TABLE_OPTIONS,
)

# What is read: the attempts with their whole tracebacks.
attempts_view = table(
    "kafka_retry_attempts", *(column(each.name, each.type) for each in list(attempts.c)[:-4])
)

outbox = Table(
    "kafka_retry_outbox",
    metadata,
    Column("id", SERIAL, primary_key=True),
    Column("namespace", name(100), nullable=False),
    Column("topic", name(249), nullable=False),
    Column("record_partition", Integer, nullable=False),
    Column("record_key", LONG_BYTES),
    Column("record_value", LONG_BYTES),
    Column("headers", Text, nullable=False),
    Column("claimed_until", Double, nullable=False),
    Column("claimed_by", name(36)),
    **TABLE_OPTIONS,
)

claims = Table(
    "kafka_retry_claims",
    metadata,
    Column("namespace", name(100), primary_key=True),
    Column("handler", name(200), primary_key=True),
    Column("key", name(255), primary_key=True),
    Column("task_id", name(36), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("state", name(16), nullable=False),
    Column("until", Double, nullable=False),
    Column("began_at", Double, nullable=False),
    Column("done_until", Double),
    Column("has_dead", Boolean),
    **TABLE_OPTIONS,
)

identity = Table(
    "kafka_retry_identity", metadata, Column("id", name(36), primary_key=True), **TABLE_OPTIONS
)

refused = Table(
    "kafka_retry_refused",
    metadata,
    Column("namespace", name(100), primary_key=True),
    Column("task_id", name(36), primary_key=True),
    Column("event_id", name(36), primary_key=True),
    Column("refused_at", Moment, nullable=False),
    Column("error", Text, nullable=False),
    Column("event", LONG_BYTES),
    **TABLE_OPTIONS,
)

stats = Table(
    "kafka_retry_stats",
    metadata,
    Column("namespace", name(100), primary_key=True),
    Column("span", Integer, primary_key=True, autoincrement=False),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("handler", name(200), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("outcome", name(16), primary_key=True),
    Column("late", Integer, primary_key=True, autoincrement=False),
    Column("attempts", BigInteger, nullable=False),
    **TABLE_OPTIONS,
)

# Order. core/order.py describes the columns.
partitions = Table(
    "kafka_retry_partitions",
    metadata,
    Column("id", name(16), primary_key=True),
    Column("source", name(16), nullable=False),
    Column("topic", name(249), nullable=False),
    Column("number", Integer, nullable=False),
    Column("owner", name(36), nullable=False),
    Column("writes", BigInteger, nullable=False),
    Column("rewind_to", BigInteger, nullable=False),
    Column("is_behind", Boolean, nullable=False),
    Column("keys", BigInteger, nullable=False),
    Column("records", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    **TABLE_OPTIONS,
)

blocked_keys = Table(
    "kafka_retry_blocked_keys",
    metadata,
    Column("id", name(40), primary_key=True),
    Column("source", name(16), nullable=False),
    Column("key", name(255), nullable=False),
    Column("state", name(16), nullable=False),
    Column("since", Double, nullable=False),
    Column("lowest_offset", BigInteger, nullable=False),
    Column("highest_offset", BigInteger, nullable=False),
    Column("records", BigInteger, nullable=False),
    Column("head", BigInteger, nullable=False),
    Column("tail", BigInteger, nullable=False),
    Column("first_id", name(36), nullable=False),
    Column("first_end", BigInteger, nullable=False),
    Column("stage", BigInteger, nullable=False),
    Column("holder", name(36), nullable=False),
    Column("lease_until", Double, nullable=False),
    Index("kafka_retry_blocked_keys_by_state", "source", "state", "since"),
    **TABLE_OPTIONS,
)

blocked_records = Table(
    "kafka_retry_blocked_records",
    metadata,
    Column("key_id", name(40), primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("task_id", name(36), nullable=False),
    Column("created_at", Double, nullable=False),
    Column("event", LONG_BYTES, nullable=False),
    Index("kafka_retry_blocked_records_by_task", "task_id"),
    **TABLE_OPTIONS,
)

blinding = Table(
    "kafka_retry_blinding",
    metadata,
    Column("namespace", name(100), primary_key=True),
    Column("box", LONG_BYTES, nullable=False),
    **TABLE_OPTIONS,
)
