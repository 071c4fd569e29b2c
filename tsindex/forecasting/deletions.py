"""Removing deleted readings from what a model stores, while keeping what it has learned from purged ones.

A deletion is one of three things.

- A *purge* deletes the oldest rows of a series, as retention does. The model keeps what they taught it. Their steps
  can no longer be replayed, so the checkpoints move past them, and they then leave the journal.
- An *erasure* deletes all the rows of a series. Its state goes too. So do its past forecasts, alerts and incidents,
  unless the table may be being reloaded, in which case `publish` only hides them.
- Any other deletion is a correction, which the refresh replays as it does a late reading.

Series that are linked in the graph learn from each other's readings, so they move past a purge together.
"""

from uuid import uuid4

import numpy as np

from tsindex.arrays import Ints
from tsindex.forecasting import planning, publish
from tsindex.forecasting.adaptive.graph import component_labels
from tsindex.forecasting.buckets import Block, counter_lookback
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.checkpoints import Checkpoints, Journal
from tsindex.forecasting.planning import ChangedRanges
from tsindex.forecasting.state import ModelState
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST, LATEST


class Deletions:
    """Applies deletions to a model's checkpoints, journal, forecasts and alerts, and keeps `fit` in step with them."""

    def __init__(self, session: Session, model: StoredModel, fit: FitRecord) -> None:
        self.fit = fit
        self.has_replaced_rows = False
        """Whether the rows that the model has seen are gone, or have been replaced by others."""
        self._session, self._model, self._grid = session, model, model.grid(fit)
        self._checkpoints, self._journal = Checkpoints(session, model), Journal(session, model)

    def apply(self, changes: ChangedRanges) -> ChangedRanges:
        """Carry out the purges and erasures among `changes`, and return the changes that are left to replay."""
        known = self._model.keys_of(self.fit.series)
        is_seen = changes.steps(self._grid)[0] < planning.next_step(self.fit)
        suspects = {changes.keys[position] for position in np.flatnonzero(is_seen).tolist()}
        if self.fit.origin is None and changes.keys:
            suspects.update(known)  # The table was empty, so some series may not have come back.
        if not suspects.intersection(known):
            return changes
        first_times = self._first_times(sorted(suspects.intersection(known)))
        gone = {key for key, time in first_times.items() if time is None}
        if gone and not self._has_any_reading(known + changes.keys):
            self._empty(keep_learning=self.fit.origin is None or not changes.is_logged.all())
            return changes

        first_steps = [self._grid.number(time) for time in first_times.values() if time is not None]
        is_every_series = suspects.issuperset(set(known).difference(self.fit.awaited))
        self.has_replaced_rows = is_every_series and min(first_steps, default=LATEST) >= planning.next_step(self.fit)
        rest, purged_until = self._split_off_purges(changes, first_times)
        if (purged_until > EARLIEST).any():
            self.fit = self.fit._replace(may_be_purged=True)
        self._purge(purged_until, slice(None))
        # A reload empties or rewrites every series, or the whole of a table or partition.
        absent = gone if is_every_series else gone.intersection(changes.where(~changes.is_logged).keys)
        rest = self._erase_series_without_rows(rest, gone, absent)
        is_too_old = rest.steps(self._grid)[0] < self.fit.replay_from
        if (rest.steps(self._grid)[1][is_too_old] >= self._first_in_journal()).any():
            self._start_history_at(self.fit.replay_from)
        self._drop_deleted_actuals(changes.where(is_seen))
        if self.fit.waiting and not self.fit.purged_until:  # The rows that waited for a rebuild may have been purged.
            first = self._model.reader(self._session, self.fit).first_filled()
            self.fit = self.fit._replace(waiting=first is not None and first < self.fit.replay_from)
        return rest

    def apply_known(self, changes: ChangedRanges) -> ChangedRanges:
        """Do as `apply` does for the table of known values, whose oldest rows may be purged too."""
        (first, last), unseen = changes.steps(self._grid), planning.next_step(self.fit)
        if not (first < unseen).any():
            return changes
        known = self._model.known_reader(self._session, self.fit, self.fit.series)
        first_times = dict(zip(known.reader.keys, known.reader.first_time_of_each(), strict=True))
        first_steps = {key: unseen if time is None else self._grid.number(time) for key, time in first_times.items()}
        until = dict.fromkeys(first_steps, EARLIEST)
        for key, low, high in zip(changes.keys, first.tolist(), last.tolist(), strict=True):
            if low < first_steps.get(key, EARLIEST):
                until[key] = max(until[key], min(high + known.held_steps, first_steps[key]))
        own = 1 + len(self._model.predictors)
        self._purge(np.array(list(until.values()), np.int64)[known.positions], slice(own, own + len(self._model.known)))
        is_used = np.array([key in first_steps for key in changes.keys])
        remaining = np.array([first_steps.get(key, unseen) for key in changes.keys], np.int64)
        start = np.maximum(changes.start, known.reader.first_ticks(remaining))
        return changes._replace(start=start).where(is_used & (last >= remaining))

    def forget(self, key: str) -> None:
        """Erase the state of a series whose rows the table may still have. It starts afresh at its next reading."""
        self.fit = self.fit._replace(may_be_purged=True)  # A fresh fit would bring the series' past back.
        if self.fit.origin is not None:
            self._move_past(np.where(np.array(self.fit.series) == key, planning.next_step(self.fit), EARLIEST))
        self._erase_state({key}, keep_names=self.fit.purged_until.keys() | self._named_series())

    def _first_times(self, keys: list[str]) -> dict[str, float | None]:
        """Return the time of each key's first remaining reading."""
        reader = self._model.reader(self._session, self.fit, keys)
        return dict(zip(keys, reader.first_time_of_each(), strict=True))

    def _has_any_reading(self, keys: list[str]) -> bool:
        return self._model.reader(self._session, self.fit, sorted(set(keys))).first_filled() is not None

    def _first_in_journal(self) -> int:
        first = self._journal.first_step()
        return LATEST if first is None else first

    def _by_series(self, steps_by_key: dict[str, int], default: int) -> Ints:
        keys = self.fit.series if self._model.series else [""] * len(self.fit.series)
        return np.array([steps_by_key.get(key, default) for key in keys], np.int64)

    def _split_off_purges(
        self, changes: ChangedRanges, first_times: dict[str, float | None]
    ) -> tuple[ChangedRanges, Ints]:
        """Return what is left of `changes` without the purges, and the step at which each series' purge ends.

        The part of a range that lies before its series' first remaining reading is a purge.
        """
        grid = self._grid
        has_rows = np.array([first_times.get(key) is not None for key in changes.keys])
        first_time = np.array([first_times.get(key) or 0 for key in changes.keys], grid.time_type.dtype)
        first_tick = np.floor(first_time).astype(np.int64) if grid.time_type.is_fractional else first_time
        first_step, last_step = grid.numbers(first_time), changes.steps(grid)[1]
        is_purge = has_rows & (changes.start < first_time)
        # The span of a partition includes its upper bound, which belongs to the next partition.
        goes_on = changes.stop > first_tick + ~changes.is_logged
        is_wide = is_purge & goes_on
        if is_wide.any() and not self._table_agrees_with_journal(changes.where(is_wide).keys, first_step[is_wide]):
            is_purge &= ~goes_on
            self.has_replaced_rows |= bool((changes.start[is_wide] == EARLIEST).any())
        # A bucket that has lost its earlier rows is purged as a whole.
        cuts_bucket = (changes.start < first_tick) & (grid.edges(first_step) < first_time) & (changes.stop < LATEST)
        until = np.minimum(last_step + 1, first_step + cuts_bucket)
        if self._model.aggregate == "increase":  # The first remaining reading has lost the one that it rose from.
            until = np.minimum(last_step + 1 + counter_lookback(grid), first_step + 1)

        purged_until: dict[str, int] = {}
        for key, step in zip(changes.where(is_purge).keys, until[is_purge].tolist(), strict=True):
            purged_until[key] = max(step, purged_until.get(key, step))
        rest = changes._replace(start=np.where(is_purge, first_tick, changes.start))
        return rest.where(~is_purge | goes_on), self._by_series(purged_until, EARLIEST)

    def _table_agrees_with_journal(self, keys: list[str], first_steps: Ints) -> bool:
        """Tell whether these series begin with readings that the model has seen.

        If they do not, their rows were replaced or moved, and the missing ones were not purged.
        """
        step = int(first_steps.min())
        is_earliest = self._by_series(dict(zip(keys, first_steps.tolist(), strict=True)), LATEST) == step
        for seen in self._journal.blocks(step, step + 2, len(self.fit.series)):
            table = self._model.reader(self._session, self.fit).read(seen.first, seen.stop)
            return bool((table.values[:, is_earliest, 0] == seen.values[:, is_earliest, 0]).any())
        return step < min(self.fit.replay_from, self._first_in_journal()) and self.fit.origin is not None

    def _purge(self, until: Ints, channels: slice) -> None:
        """Move past those values of `channels` in the journal that lie before each series' step in `until`."""
        after_last = np.full(len(until), EARLIEST)
        for block in self._journal.blocks(EARLIEST, int(until.max()), len(until)):
            is_purged = ~np.isnan(block.values[:, :, channels]).all(axis=2) & (block.numbers[:, None] < until)
            after_last = np.maximum(after_last, np.where(is_purged, block.numbers[:, None] + 1, EARLIEST).max(axis=0))
        if after_last.max() > EARLIEST:
            self._move_past(after_last)

    def _move_past(self, until: Ints) -> None:
        """Make the stored history of each series, and of those linked to it, begin at its step in `until`."""
        self._delete_stale_checkpoints()
        series, component = self.fit.series, self._components()
        latest = np.full(len(series), EARLIEST)
        np.maximum.at(latest, component, until)
        until = latest[component]
        earlier = np.array([self.fit.purged_until.get(key, EARLIEST) for key in series], np.int64)

        # The oldest checkpoint can move up to the first step that some series could still replay.
        first_times = self._first_times(self._model.keys_of(series))
        first_steps = {key: self._grid.number(time) for key, time in first_times.items() if time is not None}
        replayable = np.maximum.reduce([until, earlier, self._by_series(first_steps, LATEST)])
        # A checkpoint has seen at least one step.
        earliest = min(self._first_in_journal() + 1, planning.next_step(self.fit))
        start = max(int(min(replayable.min(), until.max())), earliest, self.fit.replay_from)
        self._start_history_at(start)

        ahead = np.flatnonzero((until > start) & (until > earlier))
        if len(ahead):
            self._advance_rows(ahead, until[ahead])
        steps = np.maximum(until, earlier).tolist()
        self.fit = self.fit._replace(
            purged_until={k: step for k, step in zip(series, steps, strict=True) if step > start}
        )

    def _start_history_at(self, step: int) -> None:
        """Put the oldest checkpoint at `step`, and delete the journal before it."""
        if self._first_in_journal() < step:
            self._delete_stale_checkpoints()
            state = self._checkpoints.restore(self.fit, step)
            assert state.stop is not None
            self._checkpoints.save(state)
            self._checkpoints.delete_between(EARLIEST, state.stop - 1)
            self._journal.delete_before(step)
        self.fit = self.fit._replace(replay_from=step)

    def _advance_rows(self, series: Ints, until: Ints) -> None:
        """Give each of `series` its state as of `until` in all earlier checkpoints, and blank its journal to there."""
        state = self._checkpoints.restore(self.fit, int(until.min()))
        advanced = {}
        for step in np.unique(until).tolist():
            self._checkpoints.replay(state, step)
            advanced[step] = state.rows(series[until == step])
        for stop in self._checkpoints.stops():
            if later := [step for step in advanced if step > stop]:
                state = self._checkpoints.load(self.fit, stop)
                for step in later:
                    state.set_rows(series[until == step], advanced[step])
                self._checkpoints.save(state)
        for entry in self._journal.entries(EARLIEST, int(until.max())):
            values = entry.widened(len(self.fit.series)).values.copy()
            values[:, series] = np.where((entry.numbers[:, None] < until)[:, :, None], np.nan, values[:, series])
            self._journal.replace(Block(entry.first, values))

    def _components(self) -> Ints:
        """Label each series with its connected component. A total links its members only if it is a parent."""
        edges, groups, totals, neighbours = self._model.graph(self.fit)
        links = [(one, other) for one, other, *_ in edges + neighbours]
        links += [(group[0], member) for group in groups for member in group]
        linked_totals = {parent for parent, _ in links} & totals.keys()
        while linked_totals:
            total = linked_totals.pop()
            links += [(total, member) for member in totals[total]]
            linked_totals |= totals[total].keys() & totals.keys()
        number = {name: position for position, name in enumerate([*self.fit.series, *totals])}
        pairs = np.array([(number[one], number[other]) for one, other in links], np.int64).reshape(-1, 2)
        return component_labels(pairs, len(number))[: len(self.fit.series)]

    def _named_series(self) -> set[str]:
        """Return the series that the model's definition or its events name, which keep their place in the state."""
        if not self._model.series:
            return set(self.fit.series)
        return self._model.graph(self.fit).series | {event[0] for event in self._model.events + self.fit.events}

    def _erase_series_without_rows(self, changes: ChangedRanges, gone: set[str], absent: set[str]) -> ChangedRanges:
        """Erase the series that have no rows left, but for the records of those that are only `absent`.

        Only the series that others learned from leave changes to replay.
        """
        if gone and self.fit.origin is not None:
            gone = set(publish.read_forecasts(self._session, self._model, self.fit.issue, sorted(gone), 1)[0])
        if not gone:
            return changes
        linked = gone & self._model.graph(self.fit).series
        self._erase_state(gone, keep_names=self._named_series())
        if gone & absent:
            publish.begin_absences(self._session, self._model, sorted(gone & absent))
        if deleted := gone - absent:
            publish.delete_series(self._session, self._model, sorted(deleted))
        is_gone, is_linked = (np.array([key in keys for key in changes.keys], bool) for keys in (gone, linked))
        # An erasure that is older than the replay window is complete, so it must not wait for a rebuild.
        return changes._replace(is_logged=changes.is_logged & ~is_gone).where(~is_gone | is_linked)

    def _erase_state(self, erased: set[str], keep_names: set[str]) -> None:
        self._delete_stale_checkpoints()
        before = self.fit
        series = [key for key in before.series if key not in erased or key in keep_names]
        purged_until = {key: before.purged_until[key] for key in series if key in before.purged_until}
        self.fit = before._replace(version=str(uuid4()), series=series, purged_until=purged_until)
        for stop in self._checkpoints.stops() if series else []:
            state = ModelState(self._model, self.fit)
            state.take_over(self._checkpoints.load(before, stop), [key for key in series if key not in erased])
            self._checkpoints.save(state)
        if not series:
            self._empty(keep_learning=False)
        is_erased = np.array([key in erased for key in before.series])
        is_kept = np.array([key not in erased or key in keep_names for key in before.series])
        for entry in self._journal.entries(EARLIEST, LATEST):
            values = np.where(is_erased[:, None], np.nan, entry.widened(len(before.series)).values)
            self._journal.replace(Block(entry.first, values[:, is_kept]))

    def _empty(self, *, keep_learning: bool) -> None:
        """Follow a table that has lost all its rows.

        It may be about to be reloaded. With `keep_learning`, the checkpoint at the start of the replay window is kept
        for that, and hidden from readers.
        """
        if keep_learning:
            self._start_history_at(self.fit.replay_from)
        self._checkpoints.delete_after(self.fit.replay_from if keep_learning else EARLIEST)
        self._journal.delete_from(EARLIEST)
        publish.begin_absence_of_all(self._session, self._model, self.fit)
        self.fit = self.fit._replace(
            version=str(uuid4()), origin=None, issue=None, readings=0, stale_after=None, may_be_purged=keep_learning
        )

    def _delete_stale_checkpoints(self) -> None:
        if self.fit.stale_after is not None:
            self._checkpoints.delete_after(self.fit.stale_after)
            self.fit = self.fit._replace(stale_after=None)

    def _drop_deleted_actuals(self, changes: ChangedRanges) -> None:
        """Take deleted readings out of the alerts that no replay will reach. The alerts themselves stay."""
        first, last = changes.steps(self._grid)
        last = np.minimum(last, planning.first_replayable_steps(self._model, self.fit, changes.keys) - 1)
        if (first <= last).any():
            drop_deleted_actuals(self._session, self._model, self.fit, changes.keys, first, last)


def drop_deleted_actuals(
    session: Session, model: StoredModel, fit: FitRecord, keys: list[str], first: Ints, last: Ints
) -> None:
    """Take the reading out of each alert in these ranges of steps whose bucket the table no longer fills."""
    alerts = publish.alerts_with_actuals(session, model, keys, first, last)
    steps = np.array([step for _, step in alerts], np.int64)
    remaining = model.reader(session, fit).first_time_in_each([key if model.series else "" for key, _ in alerts], steps)
    publish.drop_actuals(session, model, [alert for alert, time in zip(alerts, remaining, strict=True) if time is None])
