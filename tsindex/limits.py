"""Sizes past which tsindex refuses at once. All are well above real use."""

from tsindex.errors import LimitError

QUERY_LENGTH = 20_000
CHANNELS = 256
MATCHES = 1_000_000
HORIZON = 10_000
GROUP_SIZE = 64


def check(what: str, got: int, limit: int, hint: str | None = None) -> None:
    if got > limit:
        raise LimitError(f"{what} is {got:,}, above the limit of {limit:,}", hint)
