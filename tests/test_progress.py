import sys
import time

import pytest

import tsindex
from tsindex import progress


def test_a_notebook_without_widgets_is_warned_once(monkeypatch):
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr(progress, "_BAR_DELAY", 0)
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.warns(UserWarning, match="ipywidgets") as caught, tsindex.show_progress():
        for _ in range(3):
            with progress.task("waiting"):
                time.sleep(0.05)
    assert len(caught) == 1
