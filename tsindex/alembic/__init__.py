"""tsindex for Alembic. Importing this adds its operations to `op`, and teaches autogenerate to write them."""

from tsindex.alembic import autogenerate as autogenerate
from tsindex.alembic import operations as operations
