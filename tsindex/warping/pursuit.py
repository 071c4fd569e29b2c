"""One query on its way through the parts: its threshold, its hits so far and the figures of its stages."""

import math
import time
from collections.abc import Sequence

import numpy as np

from tsindex import limits
from tsindex.warping.cascade import CANDIDATES, FINISH, LEDGER_COLUMNS, OPENING, SECONDS, longest_in_lanes, scan
from tsindex.warping.levels import EXACT, PAA, STAGES
from tsindex.warping.pairs import distance_between
from tsindex.warping.probe import Question
from tsindex.warping.ranking import best_of, make_board
from tsindex.warping.scaling import normalised
from tsindex.warping.slots import Spans
from tsindex.warping.stages import HIT
from tsindex.warping.types import Floats, Found, Ints, Segment, Spec, Stage, frozen
from tsindex.warping.workers import interruptibly

_UNOPENED = np.empty((2, 0), np.float32), np.empty(0, HIT)

Hits = tuple[Ints, Floats]
Loaded = tuple[Segment, Ints, Ints, Ints]


def joined(hits: Sequence[Hits]) -> Hits:
    if len(hits) == 1:
        return hits[0]
    positions, distances = zip((np.empty(0, np.int64), np.empty(0)), *hits, strict=True)
    return np.concatenate(positions), np.concatenate(distances)


def matches(hits: Hits, k: int, spacing: int) -> Hits:
    position, distance = interruptibly(best_of, *hits, k or limits.MATCHES + 1, spacing, brief=len(hits[0]) < 200_000)
    limits.check("the number of matches", len(position), limits.MATCHES, "pass k or a smaller max_distance")
    return position, distance


def _trimmed(hits: Hits, k: int, spacing: int) -> Hits:
    """Drop the hits that can be no match, whatever other parts hold."""
    position, distance = matches(hits, k, 2 * spacing - 1)
    if not k or len(position) < k:
        return hits
    keep = (hits[1] < distance[-1]) | ((hits[1] == distance[-1]) & (hits[0] <= position[-1]))
    return hits[0][keep], hits[1][keep]


class Pursuit:
    """The threads that visit parts for one query share its board, and each has a ledger."""

    def __init__(self, question: Question, threshold: float, threads: int) -> None:
        self.question, self.board = question, make_board(question.k, threshold)
        self.ledgers = np.zeros((threads, len(STAGES), LEDGER_COLUMNS))
        self.hits: list[Hits] = []

    def effort(self, loaded: Sequence[Loaded]) -> float:
        """The cells times channels of these parts, if nothing were pruned, and as much for powers and ranking."""
        length, metric, cells = len(self.question.query), self.question.metric, 0.0
        for segment, start, *_ in loaded:
            shortest, longest = (length, length) if self.question.windows else segment.extent.tolist()[:2]
            rows = len(segment.values) * length if self.question.windows else len(start) * longest
            band = 2 * metric.radius + 4 + max(length - shortest, longest - length)
            cells += max(rows, 16 * longest) * min(band, length)
        cells *= len(metric.weights) * (1 if metric.p == 2 else 3 if metric.p == 1 else 100)
        return cells + 2e4 * self.question.k

    def visit(self, loaded: Sequence[Loaded], share: int, shares: int) -> None:
        """Search one thread's share of these parts."""
        question, board, ledger = self.question, self.board, self.ledgers[share]
        if not question.windows:
            loaded = [part for part in (self._long_series_singly(one, share, shares) for one in loaded) if len(part[1])]
        states, last = [_UNOPENED] * len(loaded), len(loaded) - 1
        openings = [(index, OPENING | FINISH * (index == last)) for index in range(len(loaded))]
        for index, phases in openings + [(index, FINISH) for index in range(last)]:
            segment, start, stop, first = loaded[index]
            spans = Spans(start, stop, first, share, shares)
            position, distance, *states[index] = scan(question, segment, spans, board, ledger, phases, *states[index])
            if len(position):
                self.hits.append((position, distance))

    def _long_series_singly(self, part: Loaded, share: int, shares: int) -> Loaded:
        """Measure this share of the series that are too long for lanes, and return the part without any of them."""
        (segment, *spans), question = part, self.question
        if segment.extent[1] <= longest_in_lanes(len(question.scale)):
            return part
        is_long = spans[1] - spans[0] > longest_in_lanes(len(question.scale))
        spec = Spec(normalize="zscore" if question.zscore else "channel")
        for start, stop, position in np.column_stack(spans)[is_long][share::shares]:
            began = time.perf_counter()
            a, b = (normalised(values, spec, question.scale) for values in (question.query, segment.values[start:stop]))
            distance = distance_between(a, b, *question.metric, self.board.signals)
            if is_kept := distance < math.inf and distance <= self.board.threshold[0]:
                self.hits.append((np.array([position]), np.array([distance])))
            self.ledgers[share, EXACT, CANDIDATES : SECONDS + 1] += 1, is_kept, time.perf_counter() - began
        start, stop, position = (frozen(array[~is_long]) for array in spans)
        return segment, start, stop, position

    def trim(self) -> None:
        self.hits = [_trimmed(joined(self.hits), self.question.k, self.question.spacing)]

    def found(self, is_partial: bool) -> Found:
        ledger = self.ledgers[0] if len(self.ledgers) == 1 else self.ledgers.sum(0)
        stages = [
            Stage(STAGES[stage], int(candidates), int(left), seconds)
            for stage, (candidates, left, seconds) in enumerate(ledger[:, CANDIDATES : SECONDS + 1].tolist())
            if candidates or stage == PAA
        ]
        finish = _trimmed if is_partial else matches
        return Found(*finish(joined(self.hits), self.question.k, self.question.spacing), stages)
