"""The commands for models."""

import json
import subprocess
import sys

import pytest
import road
from click.testing import CliRunner
from road import at

from tsindex.cli.main import main

CREATE = "model create m --table readings --series site --time time --target flow"


@pytest.fixture
def run(url, sql, tmp_path, monkeypatch):
    road.create(sql)
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        result = CliRunner().invoke(main, [*line.split(), *map(str, more), "--db", url], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "json" in line else result.output

    return run


def test_from_an_edges_file_to_forecasts_scores_and_pictures(run, db, tmp_path):
    (tmp_path / "edges.csv").write_text("parent,child\na,c\nb,c\nc,d\n")
    run(f"{CREATE} --step 1h --edges edges.csv --group a,b --total net=a,b,c=-1 --horizon 2 --plot graph.png")
    model = db.model("m")
    assert model.graph() == ([(*edge, 0) for edge in road.EDGES], [["a", "b"]])
    assert model.definition.totals == {"net": {"a": 1, "b": 1, "c": -1}}
    rows = run("forecast m --given a=310 --series c,net --format json --plot fan.png")
    assert [row["mean"] for row in rows] == [row.mean for row in model.forecast(given={"a": 310}, series=["c", "net"])]
    assert [row["mae"] for row in run("backtest m --format json")] == [score.mae for score in model.backtest().scores]
    assert len(run("backtest m --rows --series a --format json --plot test.png --start", at(230))) == 20
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["fan.png", "graph.png", "test.png"]
    effects = run("coefficients m --series c --format json")
    assert effects and effects == [row._asdict() for row in model.coefficients(["c"])]
    run("model rebuild m")
    run("model drop m")
    assert 'model "m" does not exist' in run("forecast m", status=1)


def test_keys_of_several_columns_are_json_arrays_in_every_list(run, db, sql):
    sql.execute("ALTER TABLE readings ADD lane int DEFAULT 1, ADD wet bool DEFAULT random() < 0.5")
    sql.execute("UPDATE readings SET site = 'b,]' WHERE site = 'b'")
    a, b = '["a", "1"]', '["b,]", "1"]'
    run(f"{CREATE} --series lane --known wet", "--groups", f"{a},{b}", "--totals", f"net={a}, {b}=-1")
    assert db.model("m").definition.totals == {"net": {a: 1, b: -1}}
    rows = run("forecast m --horizon 1 --format json --known wet=true", "--series", f"{a},{b}", "--forced", f"{b}=7")
    assert [row["series"] for row in rows] == [["a", 1], ["b,]", 1]] and rows[1]["mean"] == 7
    assert a in run("forecast m --series a", status=1)
    assert [row["series"] for row in run("forecast m --horizon 1 --format json --series", f"net,{a}")] == [
        "net",
        ["a", 1],
    ]


def test_alerts_episodes_and_events(run, sql):
    sql.execute("UPDATE readings SET flow = 5000 WHERE site = 'b' AND time = %s", [at(200)])
    run(CREATE)
    run("index create i --table readings --series site --time time --channels flow --match windows")
    alert = run("alerts m --series b --format json --since", at(200))[0]
    assert (alert["time"], alert["actual"]) == (at(200).isoformat(), 5000)
    episodes = run("episodes m --series b -k 2 --after 3 --format json --time", alert["time"])
    assert [len(episode["after"]) for episode in episodes] == [3, 3]
    event = run("event add m --series a --factor 0 --start", at(240), "--end", at(241)).strip()
    assert run("forecast m --format json")[0]["mean"] == 0
    run(f"event drop m {event}")
    assert run("event list m --format json") == []


def test_known_values_neighbours_altering_and_forgetting(run, db, tmp_path):
    (tmp_path / "roads.csv").write_text("from,to\na,b\nb,a\n")
    run(f"{CREATE} --known speed --neighbours roads.csv --bounds 0, --holidays GB-ENG --lateness 1h")
    rows = run("forecast m --known speed=50,55 --format json")
    assert [row["median"] for row in rows] == [row.median for row in db.model("m").forecast(known={"speed": [50, 55]})]
    run("model alter m --horizon 2 --terms level,neighbours --reset lateness,known")
    definition = db.model("m").definition
    assert (definition.horizon, definition.lateness, definition.known, len(definition.neighbours)) == (2, 0, [], 2)
    assert definition.options == {"bounds": [0, None], "holidays": ["GB-ENG"], "terms": ["level", "neighbours"]}
    run("model alter m --predictors kmh --expression kmh=speed*1.6 --where speed>0")
    assert db.model("m").definition.derivation["expressions"] == {"kmh": "speed*1.6"}
    run("model forget m --series d")
    assert {row["series"] for row in run("forecast m --format json")} == set("abc")


def test_mistakes_get_one_line(run, tmp_path):
    (tmp_path / "edges.csv").write_text("parent,child\na,b\nb,a\n")
    assert run(f"{CREATE} --edges edges.csv", status=1).startswith("error: edges form a cycle: a -> b -> a")
    assert "expected SERIES=VALUE" in run("forecast m --given 310", status=2)
    assert "expected NAME=A,B" in run(f"{CREATE} --total t=a=b", status=2)


def test_reading_what_was_published_loads_no_kernels(db, sql, url):
    road.create(sql, 30)
    db.create_model("m", **road.COLUMNS)
    program = (
        "import sys, tsindex; model = tsindex.connect(sys.argv[1]).model('m');"
        "print(len(model.forecast()), len(model.alerts()), 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, url], text=True).split()[::2] == ["48", "False"]
