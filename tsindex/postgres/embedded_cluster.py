"""A private PostgreSQL server in a folder.

    server.lock, server.log    the caller's
    postgres/                  the server account's, closed to everyone else: the socket, and data/

That folder's mode is the only authentication, and the server has no TCP port.
"""

import hashlib
import os
import secrets
import shutil
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from psycopg import pq

from tsindex.errors import ServerError
from tsindex.postgres.embedded_programs import Account, find_programs, own_temporary_folder

if TYPE_CHECKING:
    import psutil

_SOCKET = ".s.PGSQL.5432"
_LONGEST_SOCKET_PATH = 103  # Bytes, on macOS. Linux allows 107.
_PATIENCE = 600  # Seconds: recovery after a crash in a large load takes minutes.
# The socket's folder is given from the data directory, so that no path is too long for the server.
_PRIVATE = "-c listen_addresses= -c port=5432 -c unix_socket_directories=.. -c unix_socket_permissions=0700"


class Cluster:
    """`settings` go into a new data directory's postgresql.conf. `environment` is added to the server's."""

    def __init__(
        self, home: Path, settings: Mapping[str, str] | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self.home = home.resolve()
        self.settings, self.environment = dict(settings or {}), dict(environment or {})
        self.log = self.home / "server.log"
        self._folder = self.home / "postgres"
        self.data = self._folder / "data"

    @cached_property
    def account(self) -> Account:
        return Account.for_folder(self._folder)

    @cached_property
    def programs(self) -> Path:
        """The folder of `postgres`, `psql` and the rest, in the data directory's own major version."""
        version = self.data / "PG_VERSION"
        return find_programs(self.account, self.home, int(version.read_text()) if version.exists() else None)

    @property
    def host(self) -> Path:
        """The socket's folder, or a link to it where libpq would find the path too long or split it at a comma."""
        path = os.fsencode(self._folder / _SOCKET)
        if len(path) <= _LONGEST_SOCKET_PATH and b"," not in path:
            return self._folder
        link = own_temporary_folder() / hashlib.sha256(path).hexdigest()[:16]
        with suppress(FileExistsError):
            link.symlink_to(self._folder)
        return link

    @property
    def url(self) -> str:
        return f"postgresql://postgres@/postgres?host={quote(str(self.host))}&port=5432"

    def start(self, *, copy_of: str | None = None) -> str:
        """Start unless running, and give the URL. New data is empty, or a standby of the server at `copy_of`."""
        with self._locked():
            if not self.data.exists():
                self._create(copy_of)
            for _ in self._waiting("start"):
                if pq.PGconn.ping(self.url.encode()) == pq.Ping.OK:
                    break
                if not self.postmaster():
                    self._launch()
        return self.url

    def stop(self) -> bool:
        """Roll back open transactions and shut down. Says whether the server was running."""
        if not os.path.exists(self.home):
            return False
        with self._locked():
            if not (postmaster := self.postmaster()):
                return False
            postmaster.send_signal(signal.SIGINT)
            for _ in self._waiting("stop"):
                if not self.postmaster():
                    break
        return True

    def postmaster(self) -> "psutil.Process | None":
        """The server's main process. After a crash, the recorded id may be a zombie's or a stranger's."""
        import psutil

        try:
            process = psutil.Process(int((self.data / "postmaster.pid").read_text().partition("\n")[0]))
            if process.status() == psutil.STATUS_ZOMBIE or process.name() not in ("postgres", "postmaster"):
                return None
            try:
                return process if self.data.samefile(process.cwd()) else None
            except psutil.AccessDenied:
                return process if process.uids().real == self.account.uid else None
        except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
            return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        try:
            self.home.mkdir(mode=0o755, parents=True, exist_ok=True)
            with FileLock(self.home / "server.lock", mode=0o600):
                yield
        except OSError as error:
            raise ServerError(
                f"cannot keep a server in {self.home}: {(error.strerror or str(error)).lower()}",
                "set TSINDEX_HOME to a folder of your own",
            ) from error

    def _waiting(self, verb: str) -> Iterator[None]:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            yield
            time.sleep(0.02)
        raise ServerError(f"the server in {self.home} did not {verb} in {_PATIENCE} s", f"see {self.log}")

    def _create(self, copy_of: str | None) -> None:
        """Build the data directory under another name, so that it is whole or absent whenever we are killed."""
        programs = self.programs
        self._folder.mkdir(mode=0o700, exist_ok=True)
        os.chown(self._folder, self.account.uid, self.account.gid, follow_symlinks=False)
        for abandoned in self._folder.glob("unfinished-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        name = f"unfinished-{secrets.token_hex(4)}"
        if copy_of:
            command = ["pg_basebackup", "--write-recovery-conf", "--checkpoint=fast", f"--dbname={copy_of}"]
        else:
            command = ["initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self.settings.get("fsync") == "off":
            command.append("--no-sync")
        settings = "".join(f"{setting} = '{value}'\n" for setting, value in self.settings.items())
        with self._entered() as (folder, options):
            made = self.account.run([programs / command[0], *command[1:], "--pgdata", folder / name], **options)
            if made.returncode == 0:
                # Written by the account, since root should not follow paths that the account controls.
                made = self.account.run(["tee", "-a", folder / name / "postgresql.conf"], input=settings, **options)
        if made.returncode:
            raise ServerError(f"cannot create a server in {self.home}: {_cause(made.stdout)}")
        (self._folder / name).rename(self.data)

    def _launch(self) -> None:
        # PostgreSQL takes any process with the recorded id for a live server. Its shared memory still keeps two
        # servers out of one data directory.
        for stale in (self.data / "postmaster.pid", self._folder / f"{_SOCKET}.lock"):
            stale.unlink(missing_ok=True)
        command = [f"{self.programs}/pg_ctl", "start", "--silent", f"--timeout={_PATIENCE}", "--options", _PRIVATE]
        with (
            self._entered() as (folder, options),
            open(self.log, "a+", errors="replace", opener=_open_private) as log,
        ):
            earlier = log.tell()
            # PL/Python takes its standard library from beside the first python3 on the path.
            path = os.pathsep.join([str(self.programs), *os.get_exec_path()])
            environment = {"HOME": str(folder), "PATH": path, **self.environment, "PGDATA": str(folder / "data")}
            if self.account.run(command, environment, stdout=log, **options).returncode == 0:
                return
            log.seek(earlier)
            output = log.read()
        # Backends outlive a killed server until they next look up from their work.
        if "is still in use" not in output and not self.postmaster():
            raise ServerError(f"the server in {self.home} did not start: {_cause(output)}", f"see {self.log}")

    @contextmanager
    def _entered(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The server's folder as its account can name it, and the options for a process that uses that name.

        Below a folder that only root may enter, Linux lets us hand over the open folder, so no mode need change.
        """
        if self.account.reaches(self._folder):
            yield self._folder, {}
            return
        if not os.path.isdir("/proc/self/fd"):
            raise ServerError(
                f"the server runs as user {self.account.uid}, who cannot reach {self.home}",
                "set TSINDEX_HOME to a folder outside root's own, or run as another user",
            )
        descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield Path(f"/proc/self/fd/{descriptor}"), {"pass_fds": [descriptor]}
        finally:
            os.close(descriptor)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _cause(output: str) -> str:
    """The line of a program's output that says why it failed."""
    lines = output.strip().splitlines() or ["no output"]
    return next((line for line in lines if "FATAL" in line or "error:" in line), lines[-1]).strip()
