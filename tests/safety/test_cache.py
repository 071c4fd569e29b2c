"""The local cache is private, and whatever befalls it costs only time."""

import os
import resource
import shutil
import stat
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from safety.common import INDEX, QUERY, forked, succeeded
from table_scan import CREATE, assert_same, fill, scan

from tsindex import cache


@pytest.fixture
def check(db, sql, cache_dir):
    """Compares a search with a scan. `check(afresh=True)` first forgets what this process holds."""
    sql.execute(CREATE)
    # With a gap, so that the times are fetched too.
    fill(sql, np.random.default_rng(0), "ab", [-2, *range(17_000)])
    index = db.create_index("i", **INDEX)
    expected = scan(sql, QUERY, 20, match="windows", max_gap=5)

    def check(afresh=False):
        if afresh:
            db.cache.clear()
        assert_same(index.nearest(QUERY, 20), expected)

    return check


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def overwrite(path, place):
    with path.open("r+b") as file:
        file.seek(place)
        file.write(b"\x7f" * (path.stat().st_size - place))


DAMAGE = {
    "overwritten": lambda path: overwrite(path, 0),
    "overwritten after the header": lambda path: overwrite(path, 4096),
    "cut short": lambda path: os.truncate(path, 5000),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": Path.unlink,
    "replaced by another entry": lambda path: shutil.copyfile(min(set(files(path.parent)) - {path}), path),
    "made a folder": lambda path: (path.unlink(), path.mkdir()),
}


def test_damage_to_files_that_this_process_has_mapped(check, db, cache_dir, monkeypatch):
    # The coarse tier then gets a file too.
    monkeypatch.setattr(cache, "_SMALLEST_FILE", 2**16)
    for name, damage in DAMAGE.items():
        for afresh in (False, True):
            shutil.rmtree(cache_dir, ignore_errors=True)
            for _ in range(3):
                check(afresh=True)
            assert len(files(cache_dir)) == 3, name
            assert sum(bool(entry.mapped_file) for entry in db.cache._entries.values()) == 2
            for path in files(cache_dir):
                damage(path)
            check(afresh)


def test_files_are_private_whatever_the_umask_and_go_with_their_index(check, db, cache_dir):
    umask = os.umask(0)
    try:
        check()
    finally:
        os.umask(umask)
    assert files(cache_dir)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache_dir.rglob("*")} == {0o700, 0o600}
    db.drop_index("i")
    assert files(cache_dir) == []


def test_uninstall_removes_the_files_of_its_own_database(check, db, cache_dir):
    db.cache.arrays("another database's", "entry", lambda: [np.zeros(2**16)])
    others = files(cache_dir)
    check()
    assert len(files(cache_dir)) > len(others) == 1
    db.uninstall()
    assert files(cache_dir) == others


def test_a_full_disk(check, cache_dir):
    check()
    shutil.rmtree(cache_dir)

    def search():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        check(afresh=True)
        check()

    assert succeeded(forked(search))
    assert files(cache_dir) == []


def test_a_read_only_folder(check, monkeypatch):
    check()
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TSINDEX_CACHE", folder)
        os.chmod(folder, 0o555)
        user = os.geteuid()
        # No mode stops root.
        os.seteuid(user or 65534)
        try:
            check(afresh=True)
        finally:
            os.seteuid(user)
        assert os.listdir(folder) == []


def test_no_room_in_memory_or_on_disk(check, cache_dir, monkeypatch):
    monkeypatch.setenv("TSINDEX_CACHE_DISK", "0")
    monkeypatch.setenv("TSINDEX_CACHE_MEMORY", "0")
    check()
    check()
    assert files(cache_dir) == []


def test_many_small_entries_use_up_neither_descriptors_nor_memory(cache_dir, monkeypatch):
    monkeypatch.setattr(cache, "_SMALLEST_FILE", 0)
    held = cache.Cache()
    monkeypatch.setattr(cache, "_MOST_MAPPED", 10)
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 30)
    for number in range(50):
        held.arrays("owner", f"many-{number}", lambda number=number: [np.array([number])])
    assert len(held._entries) == 30
    held.clear()
    before = psutil.Process().num_fds()
    assert [held.arrays("owner", f"many-{number}", list)[0][0] for number in range(50)] == list(range(50))
    assert psutil.Process().num_fds() - before <= 10


def test_a_user_without_a_home_keeps_nothing_on_disk(check, db, monkeypatch):
    for name in ("TSINDEX_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
    check(afresh=True)
    check()
    db.drop_index("i")
