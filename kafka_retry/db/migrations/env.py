"""Alembic's entry point. `kafka_retry.db.database` hands it a connection."""

from alembic import context

from kafka_retry.db.database import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
