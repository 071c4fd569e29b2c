"""`connect`, and the handle from which everything else is reached."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import psycopg
from psycopg.conninfo import make_conninfo

from tsindex import workers
from tsindex.arguments import Columns, whole_number
from tsindex.cache import Cache, process_cache
from tsindex.errors import InputError
from tsindex.forecasting.options import LearnOptions
from tsindex.loading import tables
from tsindex.loading.options import FileOptions
from tsindex.postgres import changes, install, plpython_switch, relay_switch
from tsindex.postgres.catalog import INDEXES, MODELS
from tsindex.postgres.client import Borrowed, ClientSession, Pool
from tsindex.postgres.columns import Length
from tsindex.postgres.session import Host, Session
from tsindex.rows import Rows

if TYPE_CHECKING:
    from tsindex.forecasting.model import Model
    from tsindex.forecasting.options import ModelOptions
    from tsindex.forecasting.structure.graph import Graph
    from tsindex.search.index import Index

Privilege = Literal["refresh", "record", "monitor"]


def connect(
    target: "str | psycopg.Connection[Any] | None" = None, *, threads: int | None = None, cluster: Any = None
) -> "Database":
    """Open a database.

    Args:
        target: A libpq URL, or a psycopg connection, which is never committed, rolled back or closed. The default is
            `TSINDEX_DB`, or else the embedded server.
        threads: How many threads to work on. The default is all cores.
        cluster: The address of a Dask scheduler, or a Dask client, whose workers share the work.

    Raises:
        ServerError: If the server cannot be reached.
    """
    if isinstance(target, psycopg.Connection):
        url = make_conninfo(target.info.dsn, password=target.info.password or None) if cluster else None
        session = ClientSession(target)
        return Database(Borrowed(lambda: session), url=url, threads=threads, cluster=cluster)
    if not isinstance(target, str | None):
        raise InputError(f"expected a database URL or a psycopg connection, got {type(target).__name__}")
    url = target or os.environ.get("TSINDEX_DB")
    if not url:
        from tsindex.postgres import embedded

        url = embedded.start()
    url = re.sub(r"^postgresql\+\w+://", "postgresql://", url)
    database = Database(Pool(url), url=url, threads=threads, cluster=cluster)
    with database.session():  # A server that cannot be reached is reported now, not at the first use.
        return database


class Database(Host):
    """A PostgreSQL database with tsindex in it. Threads and forked processes may share one."""

    def __init__(
        self, sessions: Pool | Borrowed, *, url: str | None = None, threads: int | None = None, cluster: Any = None
    ) -> None:
        self._sessions = sessions
        # A handle on a borrowed connection often lasts for one request, and the next one should find the cache warm.
        self.cache = process_cache() if isinstance(sessions, Borrowed) else Cache()
        self.url = url
        self.threads = workers.all_cores() if threads is None else whole_number(threads, "threads", 1)
        self.cluster = None if cluster is None else workers.Cluster(cluster)

    def session(self) -> AbstractContextManager[Session]:
        return self._sessions.session()

    def install(
        self,
        *,
        extension: bool = False,
        plpython: bool | None = None,
        python_path: Sequence[str] | None = None,
        relay: str | Literal[False] | None = None,
    ) -> bool:
        """Add or upgrade schema `tsindex`, and choose how searches from SQL run.

        Args:
            extension: Whether to install by `CREATE EXTENSION`, and not as plain SQL.
            plpython: Turns the planner inside the server on or off.
            python_path: The folders, on the server's machine, from which PL/Python imports tsindex. By default they are
                this process's own, if the server can use them.
            relay: The URL by which the server reaches itself, which lets `tsindex serve` answer searches from SQL.
                False turns that off.

        Returns:
            Whether anything changed.
        """
        with self.session() as session:
            changed = install.install(session, extension=extension)
            if plpython:
                changed |= plpython_switch.turn_on(session, python_path)
            elif plpython is not None:
                changed |= plpython_switch.turn_off(session)
            if relay is not None:
                changed |= relay_switch.turn_off(session) if relay is False else relay_switch.turn_on(session, relay)
            return changed

    def uninstall(self) -> bool:
        """Remove every index, model and trigger, and the schema. Says whether tsindex was installed."""
        with self.session() as session:
            return install.uninstall(session)

    def grant(self, privilege: Privilege, role: str) -> None:
        """Let a role do one job, without making it a member of tsindex's owner.

        Args:
            privilege: "refresh" to run the refresh job, "record" to add and drop events and patterns and to acknowledge
                incidents, or "monitor" to see the health of everything and none of its data.
            role: The role's name. It gets no right on your own tables.
        """
        with self.session() as session, session.transaction():
            session.fetch("SELECT tsindex.grant($1::text, $2::text)", privilege, role)

    def revoke(self, privilege: Privilege, role: str) -> None:
        """Take back a privilege that `grant` gave.

        Args:
            privilege: "refresh", "record" or "monitor".
            role: The role's name.
        """
        with self.session() as session, session.transaction():
            session.fetch("SELECT tsindex.revoke($1::text, $2::text)", privilege, role)

    def create_index(
        self,
        name: str,
        *,
        table: str,
        channels: str | Sequence[str] | Mapping[str, str],
        series: str | Sequence[str] | None = None,
        time: str | None = None,
        match: str | None = None,
        normalize: str = "channel",
        radius: int | None = None,
        step: Length = None,
        max_gap: Length = None,
        scale: Sequence[float] | Mapping[str, float] | None = None,
        where: str | None = None,
        metric: str | None = None,
        value: str | None = None,
        time_unit: str | None = None,
        row_security: str | None = None,
    ) -> "Index":
        """Index a table for search by shape, and build the index.

        Args:
            name: The index's name in the database.
            table: An ordinary or partitioned table, or a hypertable.
            channels: The numeric columns to compare, or a mapping from names to SQL expressions.
            series: The columns that tell one series from another. Leave it out if the table holds only one.
            time: The column that orders each series. Leave it out if each row is a series whose channels are arrays.
            match: "windows" finds a pattern inside long series, and "series" compares whole ones. Left out, it is
                "series", but a search refuses to compare a short query with whole long records.
            normalize: "channel" divides each channel by its deviation over the table. "zscore" standardises each
                series or window, "center" only subtracts its mean, and "none" leaves the values alone.
            radius: The rows of warping that a search allows by default. Without it, a tenth of the query's length.
            step: Average the readings into buckets of this length, such as "5 min".
            max_gap: The longest jump in time within a window. By default it is five times each series' median spacing.
            scale: What to divide each channel by, in place of its measured deviation: a list, or by channel name.
            where: An SQL condition. Only the rows for which it is true are indexed.
            metric: In a narrow table, the column that says which channel a row belongs to.
            value: In a narrow table, the column that holds the reading.
            time_unit: "s", "ms", "us" or "ns", if the time column is a number of those since 1970. If its digits
                spell a time, as in 20240131, give their pattern, from "yyyymm" to "yyyymmddhhmmss".
            row_security: "series" declares that the table's policies show or hide whole series.

        Raises:
            AlreadyExistsError: If an index with other settings has the name.
            InputError: If a setting does not suit the table, or a time occurs twice in a series and there is no `step`.
        """
        from tsindex.search.catalog import sql_arguments
        from tsindex.search.maintenance import create

        columns: dict[str, Any] = {"table": table, "channels": channels, "series": series, "time": time}
        columns |= {"where": where, "metric": metric, "value": value, "time_unit": time_unit}
        settings: dict[str, Any] = {"match": match, "normalize": normalize, "radius": radius, "scale": scale}
        settings |= {"step": step, "max_gap": max_gap, "row_security": row_security}
        create(self, sql_arguments(name, **columns, **settings))
        return self.index(name)

    def alter_index(self, /, name: str, **settings: Any) -> "Index":
        """Change an index's settings, and rebuild it if they need that.

        Its patterns, its own SQL function and the views over that stay. Other sessions search with the old settings
        until this returns, and if it fails nothing has changed.

        Args:
            name: The index's name.
            **settings: Any keywords of `create_index` but `table` and `time_unit`. None returns a setting to its
                default, and a setting that is left out stays as it is. `series` and `time` take only the new names of
                renamed columns, which the table's other indexes and models then follow too.
        """
        from tsindex.search.maintenance import alter

        alter(self, name, settings)
        return self.index(name)

    def index(self, name: str) -> "Index":
        """Open an index.

        Args:
            name: The index's name.

        Raises:
            NotFoundError: If there is no such index.
        """
        from tsindex.search.index import Index

        return Index(self, name).checked()

    def drop_index(self, name: str, *, if_exists: bool = False) -> None:
        """Drop an index with its patterns. The table keeps its rows.

        Args:
            name: The index's name.
            if_exists: Whether to do nothing if there is no such index.
        """
        with self.session() as session:
            INDEXES.drop(session, name, if_exists=if_exists)

    def learn_graph(self, *, table: str, time: str, **options: Unpack[LearnOptions]) -> "Graph":
        """Learn which series drive which, at the same time or some steps later.

        Args:
            table: The table of readings.
            time: Its column of timestamps, dates or numbers.
            **options: `series` and `target` name the columns, as for `create_model`, and `replicate` the column that
                tells repeated experiments apart. `since` and `until` choose the period. `where`, `time_unit`, `step`,
                `aggregate`, `empty`, `timezone`, `seasonal`, `period` and `holidays` are as for a model. `lags` is the
                longest lag of an edge, `max_parents` the most same-time parents of a series, and `penalty` adds to the
                log odds against each edge. `require` and `forbid` list edges, and `rank` asks for the odds of every
                lagged edge.

        Returns:
            The edges, with `.groups`. They can be passed to `create_model` as `edges`.
        """
        from tsindex.forecasting.structure.learning import learn_graph

        with self.session() as session:
            return learn_graph(self, session, table=table, time=time, **options)

    def create_model(
        self, name: str, *, table: str, time: str, target: Columns, **options: "Unpack[ModelOptions]"
    ) -> "Model":
        """Declare a forecast model over a table, and fit it.

        Args:
            name: The model's name.
            table: The table of readings.
            time: Its column of timestamps, dates or numbers.
            target: The column to forecast. With no `series`, each of several columns is a series. A mapping gives
                each name an SQL expression, here and in `predictors` and `known`.
            **options: `series` names the columns that tell series apart. `step`, `aggregate`, `empty` and `timezone`
                define the buckets. `edges`, `groups`, `neighbours` and `totals` link the series. `predictors` are
                columns whose past helps, and `known` those whose future is known, in `known_table` or in the table
                itself. `where`, `metric`, `value`, `time_unit` and `row_security` say how to read the table, as for an
                index. `horizon`, `level`, `lateness`, `replay` and `keep` govern each refresh. The forecaster's own
                settings, such as `holidays`, `bounds` and `terms`, are listed in docs/forecasting.md.

        Raises:
            InputError: A setting is impossible, or the table does not suit it.
            AlreadyExistsError: A model with other settings has the name.
        """
        from tsindex.forecasting.options import sql_arguments
        from tsindex.forecasting.refresh import create

        create(self, name, sql_arguments(name, table=table, time=time, target=target, **options))
        return self.model(name)

    def alter_model(self, /, name: str, **settings: Any) -> "Model":
        """Change a model's settings, and refresh it.

        Its forecast history, alerts and events stay, and so does what it has learned wherever that still applies. If
        the change fails, the model stays as it was.

        Args:
            name: The model's name.
            **settings: Any keywords of `create_model` but `table` and `time_unit`. None returns a setting to its
                default, and a setting that is left out stays as it is. `series` and `time` take only the new names of
                renamed columns, which the table's other indexes and models then follow too.
        """
        from tsindex.forecasting.options import alter_arguments
        from tsindex.forecasting.refresh import alter

        alter(self, name, alter_arguments(**settings))
        return self.model(name)

    def model(self, name: str) -> "Model":
        """Open a model.

        Args:
            name: The model's name.

        Raises:
            NotFoundError: If there is no such model.
        """
        from tsindex.forecasting.model import Model

        return Model(self, name).checked()

    def drop_model(self, name: str, *, if_exists: bool = False) -> None:
        """Drop a model with its forecasts, incidents and events. The table keeps its rows.

        Args:
            name: The model's name.
            if_exists: Whether to do nothing if there is no such model.
        """
        with self.session() as session:
            MODELS.drop(session, name, if_exists=if_exists)

    def refresh(self) -> Rows[changes.Refreshed]:
        """Bring every index and model up to date. One that fails is reported in its row, and the rest go on."""
        from tsindex.refreshing import refresh_all

        return refresh_all(self)

    def status(self) -> Rows[changes.Status]:
        """List the indexes and models that the current role may see, and say how each is doing."""
        with self.session() as session:
            return changes.status(session)

    def load(
        self,
        source: Any,
        table: str,
        if_exists: Literal["fail", "append", "replace"] = "fail",
        *,
        duplicates: Literal["fail", "skip", "keep"] = "fail",
        unpivot: Sequence[str] | None = None,
        into: Sequence[str] | None = None,
        date_and_time: Sequence[str] | None = None,
        round_times: bool = False,
        **options: Unpack[FileOptions],
    ) -> int:
        """Load a file, a data frame or an array into a table. A load that fails changes nothing.

        Args:
            source: The path of a CSV file, a Parquet file or a workbook; a pandas, polars or Arrow frame; a NumPy
                array of [length], [length, channels] or [series, length, channels]; or a list with an array for each
                series.
            table: The table's name, which may have a schema in front.
            if_exists: What to do if there is such a table.
            duplicates: What to do with appended rows that the table already has.
            unpivot: The columns to keep of a wide source. Each other column becomes a series in a long table.
            into: The names of the two columns that `unpivot` makes. The default is `series` and `value`.
            date_and_time: A column of dates and a column of times of day, to be joined under the second one's name.
            round_times: Whether different times may become equal when they are rounded to microseconds.
            **options: How to read the file: `encoding`, `separator`, `decimal`, `date_order`, `time_format`,
                `header_line`, `columns`, `text`, `missing` and `sheet`. See docs/loading.md.

        Returns:
            The number of rows added.

        Raises:
            InputError: If the source cannot be read, or could mean two things. The hint names the option to set.
            AlreadyExistsError: If the table, or some of the rows, exist and the arguments do not allow that.
        """
        from tsindex.loading.load import LoadSettings, load

        settings = LoadSettings(if_exists, duplicates, unpivot, into, date_and_time, round_times)
        with self.session() as session:
            return load(session, source, table, settings, options)

    def columns(self, table: str) -> dict[str, str]:
        """List the columns of a table, each with its kind of type, such as `bigint` for any integer.

        Args:
            table: The table's name. The result is empty if there is no such table.
        """
        with self.session() as session:
            return tables.find(session, table).types

    def close(self) -> None:
        """Close the connections that tsindex opened, and free the memory of the local cache."""
        self._sessions.close()
        if self.cache is not process_cache():
            self.cache.clear()
        if self.cluster:
            self.cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
