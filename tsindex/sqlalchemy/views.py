"""Read-only mapped classes over tsindex's views.

They have their own metadata, so `create_all` and autogenerate leave them out.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar

from sqlalchemy import BigInteger, DateTime, Dialect, Double, MetaData, Text, TypeDecorator, event
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from tsindex.arguments import key_text
from tsindex.errors import InputError


class _ViewBase(DeclarativeBase):
    metadata = MetaData(schema="tsindex")
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Text, float: Double, datetime: DateTime(timezone=True)}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={vars(self)[name]!r}" for name in self.__table__.c.keys() if name in vars(self))  # noqa: SIM118
        return f"{type(self).__name__}({fields})"


class _KeyText(TypeDecorator[str]):
    """Text that can be compared with a key of the table's own type, such as a number, a UUID or a tuple."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: object, dialect: Dialect) -> str | None:
        return None if value is None else key_text(value)


class _ForecastColumns:
    # The key includes the issue, or a session's identity map would show an earlier forecast in place of a new one.
    model: Mapped[str] = mapped_column(primary_key=True)
    series: Mapped[str] = mapped_column(_KeyText, primary_key=True)
    horizon: Mapped[int] = mapped_column(primary_key=True)
    issue: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    time: Mapped[datetime | None]
    mean: Mapped[float]
    sd: Mapped[float]
    lower: Mapped[float]
    upper: Mapped[float]
    issued_at: Mapped[datetime]
    local_time: Mapped[datetime | None] = mapped_column(DateTime)
    numeric_time: Mapped[Decimal | None]
    median: Mapped[float]


class Forecast(_ForecastColumns, _ViewBase):
    """The latest forecast of one series at one horizon. `series` is text, since it may also name a total."""

    __tablename__ = "forecasts"


class IssuedForecast(_ForecastColumns, _ViewBase):
    """A past forecast as it was issued. Its model's `keep` says how long these are stored."""

    __tablename__ = "forecast_history"


class PatternOccurrence(_ViewBase):
    """A match of a standing pattern. If the time column holds numbers, the times are in the `numeric_` columns."""

    __tablename__ = "occurrences"

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    index_name: Mapped[str]
    pattern: Mapped[str]
    series: Mapped[str | None] = mapped_column(_KeyText)
    start_at: Mapped[datetime | None]
    end_at: Mapped[datetime | None]
    distance: Mapped[float | None]
    recorded_at: Mapped[datetime]
    numeric_start: Mapped[Decimal | None]
    numeric_end: Mapped[Decimal | None]


class ForecastAndActual(_ForecastColumns, _ViewBase):
    """The last forecast that was issued for one series, time and horizon, beside what the table has then."""

    __tablename__ = "forecasts_and_actuals"

    actual: Mapped[float | None]


class ModelIncident(_ViewBase):
    """Trouble at one series, or a whole feed that has stopped, in which case `series` is None."""

    __tablename__ = "incidents"

    model: Mapped[str]
    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    series: Mapped[str | None] = mapped_column(_KeyText)
    kind: Mapped[str]
    severity: Mapped[str]
    opened_at: Mapped[datetime | None]
    closed_at: Mapped[datetime | None]
    is_open: Mapped[bool]
    alerts: Mapped[int]
    acknowledged_at: Mapped[datetime | None]
    acknowledged_by: Mapped[str | None]
    muted: Mapped[bool]
    local_opened_at: Mapped[datetime | None] = mapped_column(DateTime)
    local_closed_at: Mapped[datetime | None] = mapped_column(DateTime)
    numeric_opened_at: Mapped[Decimal | None]
    numeric_closed_at: Mapped[Decimal | None]


@event.listens_for(_ViewBase, "before_insert", propagate=True)
@event.listens_for(_ViewBase, "before_update", propagate=True)
@event.listens_for(_ViewBase, "before_delete", propagate=True)
def _refuse_write(mapper: object, connection: object, target: _ViewBase) -> None:
    raise InputError(f"{type(target).__name__} is read-only", "`tsindex refresh` writes it")
