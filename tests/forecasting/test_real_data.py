"""Real files, from loading to scores."""

import tsindex


def by_method(backtest, horizon):
    return {score.method: score for score in backtest.scores if score.horizon == horizon}


def test_a_motorway(db, data_dir):
    db.load(data_dir / "utah_i15" / "flows.csv.gz", "flows")
    edges = tsindex.read_edges(data_dir / "utah_i15" / "edges.csv")
    model = db.create_model("m", table="flows", series="site", time="time", target="flow", edges=edges)
    result = model.backtest(series=[])
    for horizon in (1, 12):
        scores = by_method(result, horizon)
        assert scores["model"].mae < 0.85 * min(scores["last value"].mae, scores["seasonal"].mae)
        assert 0.93 <= scores["model"].coverage <= 0.97


def test_a_wide_hourly_table(db, data_dir):
    db.load(data_dir / "recordings" / "ETTh1.csv.gz", "loads")
    time, *targets = db.columns("loads")
    result = db.create_model("m", table="loads", time=time, target=targets).backtest(series=[])
    for horizon in (1, 12):
        scores = by_method(result, horizon)
        assert scores["model"].mae < scores["seasonal"].mae
