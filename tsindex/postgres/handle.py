"""What the handles on an index and on a model share."""

from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

from tsindex.postgres.session import Host, Session

Definition = TypeVar("Definition")


class Handle(ABC, Generic[Definition]):
    def __init__(self, host: Host, name: str) -> None:
        self._host, self.name = host, name
        self._definition: Definition | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def _read_definition(self, session: Session) -> Definition: ...

    @property
    def definition(self) -> Definition:
        # Python 3.11's cached_property would hold one lock, for all handles, while this waits for the table's.
        if self._definition is None:
            with self._host.session() as session:
                self._definition = self._read_definition(session)
        return self._definition

    def checked(self) -> Self:
        """Raises an error now, not at the first use, if it does not exist or may not be read."""
        _ = self.definition
        return self
