"""Each distinct stack is stored once, and a view with the table's name shows tracebacks."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

from kafka_retry.db.types import TABLE_OPTIONS

revision = "a2"
down_revision = "a1"

_VIEW = """
CREATE VIEW kafka_retry_attempts AS
SELECT namespace, task_id, event_id, number, generation, outcome, started_at, duration, lateness,
    error_type, error_message,
    COALESCE(traceback, REPLACE(REPLACE(REPLACE(REPLACE(
        (SELECT stack.text FROM kafka_retry_stacks stack WHERE stack.id = stack_id),
        '{{3}}', COALESCE(cause_3, '')), '{{2}}', COALESCE(cause_2, '')),
        '{{1}}', COALESCE(cause_1, '')), '{{0}}', COALESCE(error_message, ''))) AS traceback,
    host, next_due_at, reason, actor, arguments_before, arguments_after
FROM kafka_retry_attempt_rows
"""


def upgrade() -> None:
    op.create_table(
        "kafka_retry_stacks",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("text", Text, nullable=False),
        **TABLE_OPTIONS,
    )
    op.rename_table("kafka_retry_attempts", "kafka_retry_attempt_rows")
    op.add_column("kafka_retry_attempt_rows", Column("stack_id", BigInteger))
    for number in 1, 2, 3:
        op.add_column("kafka_retry_attempt_rows", Column(f"cause_{number}", Text))
    op.execute(_VIEW)
