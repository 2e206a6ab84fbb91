"""Alembic's entry point. It uses the connection that `Database` puts in the config."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
