"""Run by Alembic, on the connection that `upgrade` hands over."""

from alembic import context

from tunesmith.storage.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
