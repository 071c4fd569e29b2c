"""The errors that tsindex raises. Each has a SQLSTATE, so that it reads the same from Python and from SQL."""


class TsindexError(Exception):
    """One line that names the cause and, in `hint`, what to do about it."""

    sqlstate = "55000"

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message, self.hint = message, hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class InputError(TsindexError, ValueError):
    """An argument, a file or a table that cannot be used as it is."""

    sqlstate = "22023"


class LimitError(InputError):
    """Input past one of the limits in `tsindex.limits`."""

    sqlstate = "54000"


class NotFoundError(TsindexError, LookupError):
    """An unknown table, column, series, index or model."""

    sqlstate = "42704"


class AlreadyExistsError(TsindexError):
    """A name that is taken."""

    sqlstate = "42710"


class AccessError(TsindexError):
    """The role lacks a privilege."""

    sqlstate = "42501"


class ServerError(TsindexError):
    """The server cannot be reached or started, or failed a statement."""

    sqlstate = "08006"
