"""Alembic's entry point. `kafka_retry.db.database` hands it a connection and a version table."""

from alembic import context

given = context.config.attributes
context.configure(given["connection"], version_table=given["version_table"])
with context.begin_transaction():
    context.run_migrations()
