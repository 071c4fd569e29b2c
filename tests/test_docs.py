"""Every Python and SQL example in the manual runs, in page order, beside the demo's table."""

import re
from pathlib import Path

import pytest

from tsindex.demo import load_readings

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sql)\n(.*?)^```", re.M | re.S)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, db, url, sql, tmp_path, monkeypatch):
    monkeypatch.setenv("TSINDEX_DB", url)
    monkeypatch.chdir(tmp_path)
    load_readings(db)
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sql":
            sql.execute(code)
        else:
            exec(compile(code, page.name, "exec"), names)
