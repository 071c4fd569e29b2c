"""Every use of something that Alembic keeps private or does not document.

pyproject.toml caps Alembic at the newest version tested. To raise the cap, check this module and run tests/orm.
"""

from collections.abc import Callable
from typing import Any

from alembic.autogenerate.api import AutogenContext
from alembic.util import DispatchPriority


def add_name_filter(context: AutogenContext, include_name: Callable[..., bool]) -> None:
    """Filter names as the option `include_name` does, and leave that option free for the application."""
    context._name_filters.insert(0, include_name)


def add_last_comparator(context: AutogenContext, compare: Callable[..., Any]) -> None:
    """Add a comparator to a run that has begun. Such a run works on its own copy of Alembic's registry."""
    context.comparators.dispatch_for("autogenerate", qualifier="postgresql", priority=DispatchPriority.LAST)(compare)
