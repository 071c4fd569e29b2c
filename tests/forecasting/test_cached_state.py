"""A job that starts afresh each time takes up the state that its last run left in the local cache."""

import resource

import pytest
import road
from safety.common import forked, succeeded

import tsindex
from tsindex.forecasting import state_file
from tsindex.postgres.history import History


@pytest.mark.parametrize("aggregate", ["mean", "sum"])
def test_a_new_process_needs_no_checkpoint_unless_the_file_is_damaged(db, sql, cache_dir, monkeypatch, aggregate):
    monkeypatch.setattr(state_file, "_SMALLEST_BYTES", 0)
    values, settings = road.create(sql, spare=6), {"edges": road.EDGES, "step": "1 hour", "aggregate": aggregate}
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
    assert file.stat().st_mode & 0o777 == 0o600
    damages = (
        lambda old: old[:-999] + bytes(range(111)) * 9,
        lambda old: old[:5000],
        lambda old: b"7",
        lambda old: b"",
    )
    for hour, damage in enumerate(damages, 242):
        file.write_bytes(damage(file.read_bytes()))
        refresh_in_a_new_process(hour)
        road.assert_equals_clean_fit(db, sql, **settings)
    db.drop_model("m")
    assert not folder.exists()


def test_a_state_that_was_rolled_back_or_half_written_is_not_used(db, sql, cache_dir, monkeypatch):
    monkeypatch.setattr(state_file, "_SMALLEST_BYTES", 0)
    values = road.create(sql, spare=2)
    model = db.create_model("m", **road.COLUMNS)
    (file,) = cache_dir.glob("*/*/state")

    def refresh_and_roll_back():
        with sql.transaction(force_rollback=True):
            road.insert(sql, values * 2, 240, 241)
            tsindex.connect(sql).model("m").refresh()

    def refresh_on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size // 2, resource.RLIM_INFINITY))
        road.insert(sql, values, 241, 242)
        model.refresh()

    road.forget()
    before = file.read_bytes()
    refresh_and_roll_back()
    assert file.read_bytes() != before
    road.insert(sql, values, 240, 241)
    model.refresh()
    road.assert_equals_clean_fit(db, sql)

    road.forget()
    before = file.read_bytes()
    assert succeeded(forked(refresh_on_a_full_disk))
    assert file.read_bytes() != before
    road.assert_equals_clean_fit(db, sql)


def test_a_job_with_no_cache_replays_only_a_few_steps(db, sql, monkeypatch):
    values, replayed, journal = road.create(sql, spare=24), [], History.journal
    monkeypatch.setattr("tsindex.postgres.history._PART_BYTES", 2000)
    model = db.create_model("m", **road.COLUMNS)
    monkeypatch.setattr(History, "journal", lambda *args: replayed.append(args[2] - args[1]) or journal(*args))
    for hour in range(240, 264):
        road.forget()
        road.insert(sql, values, hour, hour + 1)
        model.refresh()
    assert max(replayed[8:]) <= 8
    road.assert_equals_clean_fit(db, sql)
