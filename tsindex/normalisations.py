"""The ways in which a search may normalise values before it compares them.

This is their one definition. The kernels read the fields of a `Normalisation` and never its name, and the front ends
take their choices from `NORMALISATIONS`. The module imports neither numpy nor numba, so that `--help` stays quick.
"""

from typing import NamedTuple

from tsindex.errors import InputError


class Normalisation(NamedTuple):
    """What is done to each channel of a query and of each candidate, in this order.

    Attributes:
        centres: Subtract the channel's mean over that query or candidate.
        standardises: Divide by the channel's standard deviation over that query or candidate. It needs `centres`.
        uses_scale: Divide by the channel's scale, which is one number for the whole index.
    """

    centres: bool = False
    standardises: bool = False
    uses_scale: bool = False


NORMALISATIONS = {
    "channel": Normalisation(uses_scale=True),
    "zscore": Normalisation(centres=True, standardises=True),
    "none": Normalisation(),
    "center": Normalisation(centres=True),
}


def normalisation(name: str) -> Normalisation:
    """Look up the value of a `normalize` option, or raise `InputError` with the choices."""
    if not isinstance(name, str) or name not in NORMALISATIONS:
        raise InputError(f"normalize must be one of {', '.join(map(repr, NORMALISATIONS))}, got {name!r}")
    return NORMALISATIONS[name]
