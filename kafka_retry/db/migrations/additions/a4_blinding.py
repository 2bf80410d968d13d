"""The key of the HMAC that stands for a secret key."""

from alembic import op
from sqlalchemy import Column

from kafka_retry.db.types import LONG_BYTES, TABLE_OPTIONS, name

revision = "a4"
down_revision = "a3"


def upgrade() -> None:
    op.create_table(
        "kafka_retry_blinding",
        Column("namespace", name(100), primary_key=True),
        Column("box", LONG_BYTES, nullable=False),
        **TABLE_OPTIONS,
    )
