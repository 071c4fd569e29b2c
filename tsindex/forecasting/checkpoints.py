"""At which steps a model keeps checkpoints."""

from collections.abc import Iterator
from itertools import pairwise

from tsindex.forecasting.buckets.reading import Block

# Writing a checkpoint costs about as much as filtering the shortest of these many steps.
_SPACINGS = (32, 512, 8_192, 131_072)
# For a job that keeps no state between runs. Late readings would only have these written again and again.
_CLOSE_SPACING = 8


def wanted_steps(origin: int, replay_from: int, window: float, *, close: bool) -> list[int]:
    """Where checkpoints should stand: at the start of the replay window, and closer together towards the origin.

    They are round numbers, so that a checkpoint is written once and is then wanted for a long time.
    """
    offered = (_CLOSE_SPACING, *_SPACINGS) if close else _SPACINGS
    spacings = [spacing for spacing in offered if spacing < window / 2]
    spacings.append(int(min(max(window, _SPACINGS[0]), 2**40)))
    steps = {(origin // spacing - back) * spacing for spacing in spacings for back in (0, 1)}
    return [replay_from, *sorted(step for step in steps if step > replay_from)]


def cut_at(steps: list[int], blocks: Iterator[Block]) -> Iterator[Block]:
    """The same buckets, with none of `steps` inside a block."""
    for block in blocks:
        inside = [step for step in steps if block.first < step < block.stop]
        yield from (block.between(*part) for part in pairwise([block.first, *inside, block.stop]))
