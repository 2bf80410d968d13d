"""More of the key table, the database's own id, and the history that it has refused."""

from uuid import uuid4

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

from kafka_retry.db.types import LONG_BYTES, TABLE_OPTIONS, Moment, name

revision = "a1"
down_revision = None


def upgrade() -> None:
    op.add_column("kafka_retry_claims", Column("done_until", Double))
    op.add_column("kafka_retry_claims", Column("has_dead", Boolean))
    identity = op.create_table(
        "kafka_retry_identity", Column("id", name(36), primary_key=True), **TABLE_OPTIONS
    )
    op.bulk_insert(identity, [{"id": str(uuid4())}])
    op.create_table(
        "kafka_retry_refused",
        Column("namespace", name(100), primary_key=True),
        Column("task_id", name(36), primary_key=True),
        Column("event_id", name(36), primary_key=True),
        Column("refused_at", Moment, nullable=False),
        Column("error", Text, nullable=False),
        Column("event", LONG_BYTES),
        **TABLE_OPTIONS,
    )
