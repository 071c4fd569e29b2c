"""The recipes in CONTRIBUTING.md work. Their code is taken from the page, and patched in where it says to write it."""

import re
import textwrap
from datetime import date, timedelta
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest

import tsindex
from tsindex import normalisations
from tsindex.forecasting.adaptive import terms

ROOT = Path(__file__).parents[2]
WALKS = np.random.default_rng(0).normal(size=(21, 12, 2)).cumsum(axis=1) * [1, 50]


def recipe(heading):
    """The text of a section, and its one block of code."""
    text = re.search(rf"^## {heading}\n(.*?)(^## |\Z)", (ROOT / "CONTRIBUTING.md").read_text(), re.M | re.S)[1]
    (code,) = re.findall(r"```\w+\n(.*?) *```", text, re.S)
    return text, textwrap.dedent(code)


def index_of_walks(db, **options):
    """An index of all the walks but the last, which is left to be a query."""
    rows = [(series, time, *row) for series, walk in enumerate(WALKS[:-1]) for time, row in enumerate(walk)]
    db.load(pd.DataFrame(rows, columns=["series", "time", "x", "y"]), "walks")
    return db.create_index(
        "walks", table="walks", series="series", time="time", channels=["x", "y"], match="series", **options
    )


def test_adding_a_model_term(db, sql, monkeypatch):
    text, code = recipe("Adding a model term")
    names = dict(vars(terms))
    exec(code, names)
    entry = re.search(r"Add `(.*?)` at the end of `CALENDAR_TERMS`", text)[1]
    ((name, term),) = eval(f"{{{entry}}}", names).items()
    monkeypatch.setitem(terms.CALENDAR_TERMS, name, term)
    monkeypatch.setattr(terms, "TERM_NAMES", (*terms.TERM_NAMES, name))
    function = re.search(r"Add the name last in `(.*?)`", text)[1]
    (definition,) = sql.execute("SELECT pg_get_functiondef(%s::regproc)", [function]).fetchone()
    last = terms.TERM_NAMES[-2]
    sql.execute(definition.replace(f"'{last}'::text", f"'{last}', '{name}'"))

    days = [date(2022, 1, 1) + timedelta(day) for day in range(730)]
    is_last_day = np.array([(day + timedelta(1)).day == 1 for day in days])
    sales = 100 + 5 * is_last_day + np.random.default_rng(0).normal(size=len(days))
    db.load(pd.DataFrame({"day": days, "sales": sales}), "sales")
    columns = {"table": "sales", "time": "day", "target": "sales"}
    model = db.create_model("named", **columns, terms=eval(re.search(r"`terms=(.*?)`", text)[1]))
    assert [row.mean for row in model.coefficients() if row.term == name] == [pytest.approx(5, abs=1)]
    assert name not in {row.term for row in db.create_model("default", **columns).coefficients()}


def test_adding_a_normalisation(db, sql, monkeypatch):
    text, code = recipe("Adding a normalisation")
    ((name, normalisation),) = eval(f"{{{code}}}", dict(vars(normalisations))).items()
    monkeypatch.setitem(normalisations.NORMALISATIONS, name, normalisation)
    row = re.search(r"Add the same row, `(.*?)`", text)[1]
    (definition,) = sql.execute("SELECT pg_get_functiondef('tsindex._normalisations'::regproc)").fetchone()
    sql.execute(re.sub(r"\$function\$\s*\Z", f", {row} $function$", definition))

    index = index_of_walks(db, normalize=name)
    *stored, query = naive.normalised(WALKS, "center") / WALKS[:-1].std(axis=(0, 1))
    expected = [(series, pytest.approx(distance)) for series, _, distance in naive.search(stored, query, k=3)]
    assert [(match.series, match.distance) for match in index.nearest(WALKS[-1], k=3)] == expected
    in_sql = "SELECT series::integer, distance FROM tsindex.nearest('walks', %s::float8[], k => 3)"
    assert sql.execute(in_sql, [WALKS[-1].tolist()]).fetchall() == expected


def test_adding_a_migration(db, sql):
    text, code = recipe("Adding a migration")
    newest = max((ROOT / "migrations").glob("[0-9]*"))
    assert f"`migrations/{newest.name}/" in text
    before = index_of_walks(db).nearest(WALKS[-1])
    with sql.transaction(force_rollback=True):
        sql.execute(code)
        index = tsindex.connect(sql).index("walks")
        index.rebuild()
        assert index.nearest(WALKS[-1]) == before
