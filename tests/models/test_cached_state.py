"""A job that starts afresh each time takes up the state that its last run left in the local cache."""

import pytest
import road

from tsindex.models import states
from tsindex.store.history import History


@pytest.mark.parametrize("aggregate", ["mean", "sum"])
def test_a_new_process_needs_no_checkpoint_unless_the_file_is_damaged(db, sql, cache_dir, monkeypatch, aggregate):
    monkeypatch.setattr(states, "_SMALLEST_CACHED_BYTES", 0)
    monkeypatch.setattr("tsindex.cache._SMALLEST_FILE", 0)
    values, settings = road.create(sql, spare=3), {"edges": road.EDGES, "step": "1 hour", "aggregate": aggregate}
    model = db.create_model("m", **road.COLUMNS, **settings)
    (folder,) = cache_dir.glob("*/*")

    def refresh_in_a_new_process(hour):
        road.forget()
        road.insert(sql, values, hour, hour + 1)
        model.refresh()

    with monkeypatch.context() as patched:
        patched.setattr(History, "load_checkpoint", lambda *args: pytest.fail("loaded a checkpoint"))
        refresh_in_a_new_process(240)
        sql.execute("INSERT INTO readings VALUES ('new', %s, 5, 5)", [road.at(241)])
        refresh_in_a_new_process(241)
    road.assert_equals_clean_fit(db, sql, **settings)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-999] + bytes(range(111)) * 9)
    refresh_in_a_new_process(242)
    road.assert_equals_clean_fit(db, sql, **settings)
    db.drop_model("m")
    assert not folder.exists()
