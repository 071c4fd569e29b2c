"""tsindex for Alembic. Importing this package adds its operations to `op`, and makes autogenerate write them."""

from tsindex.alembic import autogenerate as autogenerate
from tsindex.alembic import operations as operations
