"""Writes the next revision, from how the tables differ from the latest."""

import sys
from tempfile import TemporaryDirectory

from alembic import command

from fusetune_migrations import HEAD, alembic_config, open_database

with TemporaryDirectory() as folder, open_database(f"sqlite:///{folder}/scratch.db").write() as connection:
    command.revision(alembic_config(connection), sys.argv[1], autogenerate=True, rev_id=f"{int(HEAD) + 1:04}")
