"""Read-only classes over tsindex's views. Their metadata is their own, so create_all and autogenerate skip them."""

from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar

from sqlalchemy import BigInteger, DateTime, Dialect, Double, MetaData, Text, TypeDecorator, event
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from tsindex.errors import InputError


class _View(DeclarativeBase):
    metadata = MetaData(schema="tsindex")
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Text, float: Double, datetime: DateTime(timezone=True)}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={vars(self)[name]!r}" for name in self.__table__.c.keys() if name in vars(self))  # noqa: SIM118
        return f"{type(self).__name__}({fields})"


class _Key(TypeDecorator[str]):
    """Text that can be compared with a key of the table's own type, such as a number or a UUID."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: object, dialect: Dialect) -> str | None:
        return None if value is None else str(value)


class _Forecast:
    # With the issue in the key, a session never shows an earlier forecast in place of a new one.
    model: Mapped[str] = mapped_column(primary_key=True)
    series: Mapped[str] = mapped_column(_Key, primary_key=True)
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


class Forecast(_Forecast, _View):
    """The latest forecast of one series at one horizon. `series` is text, since a total has a name too."""

    __tablename__ = "forecasts"


class IssuedForecast(_Forecast, _View):
    """A forecast as it was issued, for as long as its model keeps them."""

    __tablename__ = "forecast_history"


@event.listens_for(_View, "before_insert", propagate=True)
@event.listens_for(_View, "before_update", propagate=True)
@event.listens_for(_View, "before_delete", propagate=True)
def _refuse(mapper: object, connection: object, target: _View) -> None:
    raise InputError(f"{type(target).__name__} is read-only", "`tsindex refresh` writes the forecasts")
