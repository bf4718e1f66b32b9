"""fusetune migrate"""

from contextlib import closing


def migrate() -> None:
    """Create or upgrade the database's tables."""
    import fusetune_migrations
    from fusetune.cli.logs import configure_logs
    from fusetune_schemas.settings import Settings
    from fusetune_store.database import Database

    configure_logs()
    with closing(Database(Settings().url)) as database:
        fusetune_migrations.migrate(database)
        print(f"{database.url.set(query={})} is at revision {fusetune_migrations.HEAD}.")
