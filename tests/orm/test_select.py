"""Selecting from a search: whatever a statement asks of the matches applies before k."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import naive
import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
import table_scan
from interfaces import engine
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload, subqueryload, with_loader_criteria

import tsindex
import tsindex.sqlalchemy
from tsindex.search import predicates

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")

QUERY = np.array([[0, 0], [1, 8], [2, 15], [3, 20], [1, 9], [0, 2.0]])


@pytest.fixture
def session(app):
    with Session(app.engine) as session:
        yield session


def best(sql, passes, k=5):
    """Judge every window, and only then choose."""
    scored = []
    for site, (times, values) in table_scan.rows_by_series(sql).items():
        windows = np.lib.stride_tricks.sliding_window_view(values, QUERY.shape)[:, 0]
        scored += zip(naive.dtw_many(QUERY, windows, 0), [site] * len(windows), times.tolist(), strict=False)
    chosen = []
    for distance, site, start in sorted(scored):
        overlaps = any(site == other[0] and abs(start - other[1]) < 6 for other in chosen)
        if len(chosen) < k and not overlaps and passes(site, start):
            chosen.append((site, start, start + 5, distance))
    return chosen


@pytest.mark.parametrize("few_series", [2000, 0])
def test_any_condition_applies_before_k(app, session, sql, monkeypatch, few_series):
    monkeypatch.setattr(predicates, "_FEW_SERIES", few_series)
    Site, Reading, m = app.Site, app.Reading, app.shapes.nearest(QUERY, k=5)
    joined, on_m60 = select(m).join(Site, Site.id == m.c.series), Site.road == "M60"
    rising = {(site, time) for site, time in sql.execute("SELECT site, time FROM readings WHERE a > 12")}
    at_start = (Reading.site_id == m.c.series) & (Reading.time == m.c.start_at)
    for statement, passes in [
        (select(m), lambda site, start: True),
        (joined.where(on_m60), lambda site, start: site in "cd"),
        (select(m).where(Site.id == m.c.series, on_m60), lambda site, start: site in "cd"),
        (select(m).join(Site, (Site.id == m.c.series) & on_m60), lambda site, start: site in "cd"),
        (select(m).where(m.c.series.in_(select(Site.id).where(on_m60))), lambda site, start: site in "cd"),
        (joined.options(with_loader_criteria(Site, on_m60)), lambda site, start: site in "cd"),
        (select(m).where(m.c.start_at % 97 == 0), lambda site, start: start % 97 == 0),
        (joined.where(on_m60, m.c.end_at % 2 == 0), lambda site, start: site in "cd" and start % 2),
        (joined.where(on_m60 | (m.c.start_at > 690)), lambda site, start: site in "cd" or start > 690),
        (select(m).where(m.c.start_at > 345, m.c.end_at <= func.abs(-362)), lambda site, start: 345 < start <= 357),
        (select(m).where(m.c.end_at.between(3, 7)), lambda site, start: start <= 2),
        (
            joined.where(on_m60, (m.c.end_at < 0) | (m.c.start_at > 650)),
            lambda site, start: site in "cd" and start > 650,
        ),
        (select(m).where(sa.text("start_at > :after").bindparams(after=650)), lambda site, start: start > 650),
        (select(m).where(m.c.start_at == 348), lambda site, start: start == 348),
        (select(m).join(Reading, at_start).where(Reading.a > 12), lambda site, start: (site, start) in rising),
        (select(m).where(sa.exists().where(at_start, Reading.a > 12)), lambda site, start: (site, start) in rising),
    ]:
        answer = best(sql, passes)
        assert len(answer) >= 4
        table_scan.assert_same(session.execute(statement.order_by(m.c.rank)).all(), answer)
    assert session.execute(joined.where(Site.road == "A1")).all() == []
    assert session.execute(select(m).where(m.c.start_at % 2 == 3)).all() == []


def test_conditions_on_the_distance_skip_matches(app, session, sql):
    m, ranked = app.shapes.nearest(QUERY, k=3), best(sql, lambda site, start: site == "a", 30)
    statement = select(m).where(m.c.series == "a")
    table_scan.assert_same(
        session.execute(statement.where(m.c.distance > ranked[20][3] * 0.999999)).all(), ranked[20:23]
    )
    table_scan.assert_same(session.execute(statement.where(m.c.distance < ranked[2][3] * 0.999999)).all(), ranked[:2])
    table_scan.assert_same(session.execute(statement.where(m.c.rank == 2)).all(), ranked[1:2])
    m = app.shapes.nearest(QUERY)
    for bound in float, Decimal:
        within = select(m).where(m.c.series == "a", m.c.distance < bound(ranked[20][3] * 0.999999))
        table_scan.assert_same(session.execute(within).all(), ranked[:20])


def test_whole_series(app, session, sql):
    sql.execute("DELETE FROM readings WHERE time > 20 + ascii(site) - ascii('a')")
    for condition, among in [(lambda m: m.c.series > "b", "cd"), (lambda m: m.c.end_at % 2 == 1, "bd")]:
        m = app.whole.nearest(QUERY, k=2)
        answer = table_scan.scan(sql, QUERY, 2, match="series", among=among)
        table_scan.assert_same(session.execute(select(m).where(condition(m))).all(), answer)


def test_mapped_objects_and_other_shapes_of_statement(app, session, sql):
    Site, m = app.Site, app.shapes.nearest(QUERY, k=5)
    answer = [row[0] for row in best(sql, lambda site, start: site in "cd")]
    sites = select(Site, m.c.distance).join(m, m.c.series == Site.id).where(Site.road == "M60").order_by(m.c.rank)
    for statement in (sites, sites.options(joinedload(Site.readings)), sites.options(subqueryload(Site.readings))):
        rows = session.execute(statement).unique().all()
        assert [(site.id, len(site.readings)) for site, _ in rows] == [(site, 700) for site in answer]
        session.expunge_all()
    assert session.scalar(select(func.count()).select_from(sites.subquery())) == 5
    assert session.query(Site.id).join(m, m.c.series == Site.id).filter(Site.road == "M60").count() == 5
    counts = select(Site.road, func.count()).join(m, m.c.series == Site.id).where(Site.road == "M60")
    assert session.execute(counts.group_by(Site.road).having(func.count() > 1)).all() == [("M60", 5)]
    by_road = select(Site.id).join(m, m.c.series == Site.id).where(Site.road == sa.bindparam("road"))
    assert session.scalars(by_road.order_by(m.c.rank), {"road": "M60"}).all() == answer
    criteria = with_loader_criteria(Site, Site.road == "M60")
    assert (
        session.scalars(select(Site.id).join(m, m.c.series == Site.id).options(criteria).order_by(m.c.rank)).all()
        == answer
    )

    overall = [row[0] for row in best(sql, lambda site, start: True)]
    unmatched = select(Site.id).outerjoin(m, m.c.series == Site.id).where(m.c.series.is_(None))
    assert set(session.scalars(unmatched)) == {"a", "b", "c", "d", "idle"} - set(overall)
    after_k = select(m).subquery()
    assert session.scalars(select(after_k.c.series).where(after_k.c.series == overall[0])).all() == [
        site for site in overall if site == overall[0]
    ]


def test_limit_stands_for_k(app, session, sql):
    m, answer = app.shapes.nearest(QUERY), best(sql, lambda site, start: True, 17)
    statement = select(m).order_by(m.c.rank)
    table_scan.assert_same(session.execute(statement).all(), answer[:10])
    table_scan.assert_same(session.execute(statement.limit(12).offset(5)).all(), answer[5:])


def test_a_limit_for_each_outer_row_does_not_stand_for_k(app, session, sql):
    Site = app.Site

    def best_at_each_site(m, *conditions):
        first = select(m.c.start_at).where(m.c.series == Site.id, *conditions).order_by(m.c.distance).limit(1)
        lateral = first.lateral()
        return [select(Site.id, first.scalar_subquery()), select(Site.id, lateral.c.start_at).join(lateral, sa.true())]

    for statement in best_at_each_site(app.shapes.nearest(QUERY)) + best_at_each_site(app.shapes.nearest(QUERY)):
        with pytest.raises(tsindex.InputError, match="correlated"):
            session.execute(statement)
    answer = {site: start for site, start, *_ in reversed(best(sql, lambda site, start: True, 10_000))}
    m = app.shapes.nearest(QUERY)
    for statement in best_at_each_site(m, m.c.distance < 1e6):
        assert dict(session.execute(statement.where(Site.id != "idle")).all()) == answer
    among_the_first = select(Site.id).where(Site.id.in_(select(m.c.series).order_by(m.c.rank).limit(1)))
    assert session.scalars(among_the_first).all() == [best(sql, lambda site, start: True)[0][0]]


def test_two_searches_need_a_select_each(app, session):
    one, other = app.shapes.nearest(QUERY, k=2), app.shapes.nearest(-QUERY, k=3)
    assert len(session.execute(select(one).union_all(select(other).where(other.c.series == "a"))).all()) == 5
    inner = select(one).cte()
    assert len(session.execute(select(other).where(other.c.series.in_(select(inner.c.series)))).all()) == 3
    with pytest.raises(tsindex.InputError, match="two searches"):
        session.execute(select(one, other).where(one.c.series == other.c.series))
    with pytest.raises(tsindex.InputError, match="share one search"):
        session.execute(select(one).union(select(one).where(one.c.series == "a")))


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_it_runs_in_the_sessions_transaction(app, url, sql, driver):
    m = app.shapes.nearest(QUERY, k=1)
    statement = select(m.c.series, m.c.start_at).join(app.Site, app.Site.id == m.c.series).where(app.Site.road == "M1")
    with Session(engine(url, driver)) as session:
        before = session.execute(statement).one()
        readings = [app.Reading(time=time, a=a, b=b) for time, (a, b) in enumerate(QUERY.tolist())]
        session.add(app.Site(id='100% "new"\\', road="M1", readings=readings))
        assert session.execute(statement).one() == ('100% "new"\\', 0)
        database = tsindex.sqlalchemy.connect(session)
        assert database.index("shapes").nearest(QUERY, 1)[0].distance == 0
        with pytest.raises(tsindex.AlreadyExistsError, match="drop it"):
            database.create_index("shapes", **table_scan.COLUMNS)
        session.rollback()
        assert session.execute(statement).one() == before


def test_statements_sent_for_a_search(app, session, monkeypatch):
    m, sent, execute = app.shapes.nearest(QUERY), [], psycopg.Cursor.execute
    session.execute(select(m))
    monkeypatch.setattr(psycopg.Cursor, "execute", lambda *given, **more: sent.append(1) or execute(*given, **more))
    for statement, expected in (select(m), 2), (select(m).join(app.Site, app.Site.id == m.c.series), 3):
        sent.clear()
        session.execute(statement)
        assert len(sent) == expected


def test_more_like_this(app, session, db):
    index, m = db.index("shapes"), app.shapes.nearest(app.shapes.stretch("b", 100, length=9), radius=2)
    table_scan.assert_same(session.execute(select(m)).all(), index.nearest(index.stretch("b", 100, length=9), radius=2))
    row, match = session.execute(select(m)).first(), index.nearest(index.stretch("b", 100, length=9), radius=2)[0]
    like_it = app.shapes.nearest(app.shapes.stretch(row, channels=app.Reading.a), channels=[app.Reading.a])
    expected = index.nearest(index.stretch(match, channels="a"), channels="a")
    table_scan.assert_same(session.execute(select(like_it)).all(), expected)


def test_threads_may_share_a_statement(app):
    m = app.shapes.nearest(QUERY, k=3)
    statement = select(m.c.series).where(m.c.series == sa.bindparam("site"))

    def search(site):
        with app.engine.connect() as connection:
            return [connection.scalars(statement, {"site": site}).all() for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(search, "abcd")) == [[[site] * 3] * 10 for site in "abcd"]


def test_other_engines_and_statements_are_left_alone(app, url, monkeypatch):
    with app.engine.connect() as connection:
        connection.execute(select(app.shapes.nearest(QUERY)))
        keyed = []
        monkeypatch.setattr(sa.Select, "_generate_cache_key", lambda statement: keyed.append(statement))
        assert connection.scalar(select(1), execution_options={"compiled_cache": None}) == 1
        assert not keyed
    other = engine(url)
    assert not other.dispatch.before_execute and not other.dialect.dispatch.do_execute


def test_parameters_given_to_execute_apply_before_k(app, session, sql):
    m = app.shapes.nearest(QUERY, k=5)
    statement = select(m).where(m.c.series.in_(sa.bindparam("sites")), m.c.start_at > 100).order_by(m.c.rank)
    for sites in "ab", "d":
        answer = best(sql, lambda site, start, sites=sites: site in sites and start > 100)
        table_scan.assert_same(session.execute(statement, {"sites": list(sites)}).all(), answer)


def test_a_write_with_many_sets_of_parameters(app, session, sql):
    sites, m = app.Site.__table__, app.shapes.nearest(QUERY, k=1)
    update = sites.update().where(sites.c.id.in_(select(m.c.series)), sites.c.id == sa.bindparam("site"))
    session.connection().execute(update.values(road="found"), [{"site": site} for site in "abcd"])
    found = session.scalars(select(sites.c.id).where(sites.c.road == "found")).all()
    assert found == [best(sql, lambda site, start: True)[0][0]]


@pytest.mark.parametrize("kind", ["discords", "motifs"])
def test_conditions_limit_discoveries_and_their_neighbours(app, session, db, kind):
    def selected(statement, found):
        return [row[:7] for row in session.execute(statement.order_by(found.c.rank))]

    Site, found, direct = app.Site, getattr(app.shapes, kind)(6, radius=1), getattr(db.index("shapes"), kind)
    joined = select(found).join(Site, Site.id == found.c.series)
    for statement, options in [
        (select(found), {}),
        (select(found).limit(5), {"k": 5}),
        (joined.where(Site.road == "M60"), {"among": ["c", "d"]}),
        (joined.where(Site.road == "M1", found.c.start_at >= 640), {"among": ["a", "b"], "since": 640}),
        (select(found).where(found.c.end_at + 1 <= 51), {"until": 50}),
        (joined.where(Site.road == "A1"), {"among": []}),
    ]:
        assert selected(statement, found) == direct(6, radius=1, **options).cells()
    best = direct(6, radius=1).cells()
    for column, place in ((found.c.neighbour_start_at, 5), (found.c.distance, 3)):
        assert selected(select(found).where(column != best[0][place]), found) == best[1:]
    found = getattr(app.whole, kind)(k=1, radius=1)
    expected = getattr(db.index("whole"), kind)(k=1, radius=1, among=["b", "c", "d"]).cells()
    assert selected(select(found).where(found.c.series > "a"), found) == expected


def test_a_neighbour_has_each_column_of_its_key(app, session, sql):
    sql.execute("CREATE TABLE lanes AS SELECT site, time % 2 AS lane, time, a FROM readings WHERE time < 40")
    lanes = sa.Table("lanes", sa.MetaData(), autoload_with=app.engine)
    key = [lanes.c.site, lanes.c.lane]
    index = tsindex.sqlalchemy.SearchIndex("lanes", series=key, time="time", channels="a", match="windows")
    lanes.metadata.create_all(app.engine)
    found = index.motifs(4, k=2)
    rows = session.execute(select(found).where(found.c.series_2 == 1).order_by(found.c.rank)).all()
    expected = tsindex.sqlalchemy.connect(session).index("lanes").motifs(4, 2, among=[(site, 1) for site in "abcd"])
    assert [(row.neighbour_series_1, row.neighbour_series_2) for row in rows] == [e.neighbour.series for e in expected]
    assert [row.distance for row in rows] == [one.distance for one in expected]
