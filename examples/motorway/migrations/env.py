from alembic import context
from motorway.tables import Base, engine

import tsindex.alembic  # noqa: F401

if context.is_offline_mode():
    context.configure(dialect_name="postgresql", literal_binds=True)
    with context.begin_transaction():
        context.run_migrations()
else:
    with engine().begin() as connection:
        context.configure(connection, target_metadata=Base.metadata)
        context.run_migrations()
