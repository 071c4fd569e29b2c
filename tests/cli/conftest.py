import pytest
from click.testing import CliRunner

from tsindex.cli.main import main


@pytest.fixture
def run(url, tmp_path, monkeypatch):
    """Run a command line in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TSINDEX_DB", url)

    def run(line, status=0, stdin=None):
        result = CliRunner().invoke(main, line, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
