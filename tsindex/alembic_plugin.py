"""The entry point by which Alembic finds tsindex, so that autogenerate needs no import in `env.py`.

Alembic loads this module in every program that has tsindex installed, so it imports next to nothing and stands
outside `tsindex.alembic`. It acts only if the metadata declares an index or a model. Otherwise autogenerate would
drop those that a program made in SQL or in Python, because they are not declared.
"""

import sys
from typing import TYPE_CHECKING

from alembic.util import DispatchPriority, PriorityDispatchResult

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.operations.ops import UpgradeOps
    from alembic.runtime.plugins import Plugin


def setup(plugin: "Plugin") -> None:
    plugin.add_autogenerate_comparator(
        _join_if_declared, "autogenerate", qualifier="postgresql", priority=DispatchPriority.FIRST
    )


def _join_if_declared(context: "AutogenContext", operations: "UpgradeOps") -> PriorityDispatchResult:
    # Once `tsindex.alembic` has been imported, it joins every run by itself.
    if "tsindex.sqlalchemy" in sys.modules and "tsindex.alembic" not in sys.modules:
        from tsindex.sqlalchemy.declarations import declared

        if any(map(declared, context.sorted_tables)):
            from tsindex.alembic.autogenerate import join_run

            return join_run(context, operations)
    return PriorityDispatchResult.CONTINUE
