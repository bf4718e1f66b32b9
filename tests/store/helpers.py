from fusetune_schemas.options import TuneOptions
from fusetune_store import cache, catalog, tables
from fusetune_store.database import Now
from tests.fleet.fakes import TARGET, Script, make_config

SHELF = cache.Shelf(TARGET.id)


def store(database, name, *, shelf=SHELF, idle_days=0, pinned=False, size=100, **script):
    """A served config, for bytes whose hash is `name`. Returns its id."""
    config = make_config(Script(program=name, name=name, **script))
    with database.write() as connection:
        cache.save_config(connection, shelf, config, name.encode().ljust(size))
        cache.serve(connection, shelf, config)
        cache.remember_bytes(connection, shelf, name, config.fingerprint)
        catalog.pin(connection, config.id, pinned)
        connection.execute(
            tables.configs.update().filter_by(id=config.id).values(used_at=Now() - idle_days * 86400)
        )
    return config.id


def hit(database, name, shelf=SHELF):
    with database.connect() as connection:
        return cache.find_by_bytes(connection, shelf, TuneOptions(), name)


def column(database, column):
    with database.connect() as connection:
        return set(connection.scalars(column.table.select().with_only_columns(column)))
