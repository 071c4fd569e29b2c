"""What the planner promises besides single answers: filters, batches, merging, pruning, stopping and memory."""

import multiprocessing
import weakref

import naive
import numpy as np
import pytest
from engine.arrays import STRIDE, matches_of, parts_of, planned

from tsindex import InputError, LimitError, limits
from tsindex.search.engine import (
    Options,
    Part,
    Spec,
    cascade,
    merge,
    planner,
    prepare,
    search,
    search_many,
    segment_table,
    summarise,
)
from tsindex.search.engine.paa import make_queue
from tsindex.search.engine.query import make_query, prepare_query
from tsindex.search.engine.threads import CancellationCheck
from tsindex.search.engine.topk import make_top_k

SPECS = [Spec(match, normalize) for match in ("series", "windows") for normalize in ("none", "zscore", "center")]


def walks(count, length, channels=2, seed=0):
    return list(np.random.default_rng(seed).normal(size=(count, length, channels)).cumsum(1))


def data_for(spec):
    return walks(3000, 64) if spec.match == "series" else walks(6, 2000)


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_every_way_of_sharing_out_the_work_gives_the_naive_answer(spec, eager_threads):
    series, queries = data_for(spec), walks(4, 64, seed=1)
    whole, split = parts_of(series, spec), parts_of(series, spec, 19)
    for k in (1, 10, 150):
        expected = naive.search(series, queries[0], k, match=spec.match, normalize=spec.normalize)
        for parts in (whole, split):
            for threads in (1, 2, 5):
                assert matches_of(search(parts, queries[0], spec, Options(k, threads=threads))) == expected
        shares = [search(split[at::3], queries[0], spec, Options(k, partial=True)) for at in range(3)]
        assert matches_of(merge(shares, 64, spec, Options(k))) == expected
        singly = [matches_of(search(whole, query, spec, Options(k))) for query in queries]
        assert list(map(matches_of, search_many(split, queries, spec, Options(k, threads=2)))) == singly


@pytest.mark.parametrize("spec", SPECS, ids=str)
@pytest.mark.parametrize("threads", [1, 2])
def test_queries_of_one_shape_search_a_small_set_in_one_call(spec, threads, monkeypatch, eager_threads):
    series, queries = walks(40, 30), walks(5, 20, seed=1)
    monkeypatch.setattr(planner, "QueryState", lambda *args: pytest.fail("searched one at a time"))
    settings = {"match": spec.match, "normalize": spec.normalize}
    within = naive.search(series, queries[0], 3, **settings)[-1][2] * 1.0001
    for k, options in ((1, {}), (60, {"p": 1, "weights": [1, 3]}), (7, {"max_distance": within})):
        chosen = Options(k, threads=threads, with_stages=False, **options)
        found = search_many(parts_of(series, spec, 3), queries, spec, chosen)
        assert list(map(matches_of, found)) == [naive.search(series, own, k, **settings, **options) for own in queries]


def test_one_query_of_a_small_set_may_have_a_flood_of_ties():
    spec, series = Spec("windows", "none"), [np.zeros((60_000, 1)), walks(1, 500, 1)[0]]
    queries = [series[1][100:108], series[0][:8]]
    own, flat = search_many(parts_of(series, spec), queries, spec, Options(1, with_stages=False))
    assert (matches_of(own), matches_of(flat)) == ([(1, 100, 0.0)], [(0, 0, 0.0)])


@pytest.mark.parametrize("normalize", ["zscore", "center"])
@pytest.mark.parametrize("length", [5, 12, 23])
def test_the_first_stage_discards_short_centred_windows(normalize, length):
    spec, series, query = Spec("windows", normalize), walks(3, 4000, 3), walks(1, length, 3, seed=1)[0]
    found = search(parts_of(series, spec, 2), query, spec, Options(3, radius=1))
    assert matches_of(found) == naive.search(series, query, 3, match="windows", normalize=normalize, radius=1)
    assert found.stages[0].left < found.stages[0].candidates / 2


def test_an_option_is_refused_after_an_equal_one_of_another_type():
    search([], np.zeros((5, 2)), Spec(), Options(1, radius=1))
    for options in (Options(1.0, radius=1), Options(1, radius=True), Options(1, radius=[1])):
        with pytest.raises(InputError, match="whole number"):
            search([], np.zeros((5, 2)), Spec(), options)


@pytest.mark.parametrize("spec", SPECS, ids=str)
@pytest.mark.parametrize("length, radius", [(6, 0), (6, 2), (40, 4)])
def test_noise_leaves_much_for_the_late_rounds(spec, length, radius):
    noise = np.random.default_rng(0).normal(size=(6000, length, 2))
    series = (
        list(noise[1:]) if spec.match == "series" else [*noise[1:].reshape(-1, 2)[:8000].reshape(2, -1, 2), noise[2]]
    )
    options = {"match": spec.match, "normalize": spec.normalize, "radius": radius}
    assert planned(series, noise[0], 5, segments=3, **options) == naive.search(series, noise[0], 5, **options)


@pytest.mark.parametrize("spec", SPECS, ids=str)
@pytest.mark.parametrize("offset, size", [(0, 1), (1e9, 1), (0, 1e-25), (0, 1e25)])
@pytest.mark.parametrize("options", [{}, {"p": 1}, {"p": 2.7}, {"band": "itakura"}], ids=str)
def test_bounds_prune_at_any_scale_and_despite_a_spike(spec, offset, size, options):
    def stages(series, query):
        return search(parts_of(series, spec), query, spec, Options(3, **options)).stages

    series, query = data_for(spec), walks(1, 64, seed=1)[0]
    usual = stages(series, query)[0]
    series = [values * size + offset for values in series]
    series[0][5] = 1e30 * size
    first, *_, last = stages(series, query * size + offset)
    assert usual.left < usual.candidates == (3000 if spec.match == "series" else 6 * 1937)
    assert first.left <= usual.left * 1.05 + 32
    assert last.stage == "dtw in float64" and last.candidates < first.candidates * 0.02


@pytest.mark.parametrize("match, field", [("series", "paa"), ("series", "lower"), ("windows", "paa")])
def test_the_stored_summary_is_what_prunes(match, field):
    spec = Spec(match, "none")
    series, query = walks(2000, 128), walks(1, 128, seed=1)[0]
    values, offsets = np.concatenate(series), np.arange(2001) * 128
    summary = summarise(values, offsets, spec)
    wrong = summary._replace(**{field: getattr(summary, field) + 1e4})
    wrong = wrong._replace(upper=np.maximum(wrong.upper, wrong.lower))
    within = Options(None, naive.search(series, query, 200)[-1][2])

    def count(summary):
        part = Part(lambda: prepare(values, offsets, spec, summary), offsets[:-1], offsets[1:], offsets[:-1])
        return len(search([part], query, spec, within).position)

    # The stage of envelopes is skipped for the last few candidates.
    assert count(summary) == 200 and count(wrong) <= 16 * (field == "lower")


def test_a_summary_is_the_means_of_frames_of_values_and_envelopes():
    values = np.arange(30.0)[:, None]
    summary = summarise(values, np.array([0, 19, 22, 30]), Spec("series", "none", 1))
    assert summary.paa.tolist() == [3.5, 11.5, 25.5]
    assert summary.lower.tolist() == [2.625, 10.5, 24.625]
    assert summary.upper.tolist() == [4.5, 12.5, 26.375]


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("match", ["series", "windows"])
def test_only_the_given_spans_are_searched(match, ragged):
    series = [values[: 40 - index % 7 * ragged] for index, values in enumerate(walks(300, 40))]
    among, query = np.arange(3, 300, 7 + ragged), series[0][: 40 if match == "series" else 20]
    expected = naive.search([series[index] for index in among], query, match=match)
    assert planned(series, query, match=match, among=among) == [(among[at], *rest) for at, *rest in expected]


def test_spans_of_windows_may_share_rows():
    spec, series, query = Spec("windows", "none"), walks(1, 5000), walks(1, 64, seed=1)[0]
    starts = np.arange(0, 4937, 37)
    part = Part(parts_of(series, spec)[0].load, starts, np.minimum(starts + 37 + 63, 5000), starts)
    assert matches_of(search([part], query, spec, Options(20))) == naive.search(series, query, 20, match="windows")


@pytest.mark.parametrize("overlap", [0, 0.5])
@pytest.mark.parametrize("k, max_distance", [(30, None), (1000, None), (1000, 90.0)])
def test_nearly_all_windows_that_fit_are_found_without_measuring_each(k, max_distance, overlap):
    spec, query = Spec("windows", "none"), walks(1, 64, seed=1)[0]
    series = [values[: 20 + 170 * index] for index, values in enumerate(walks(8, 2000))]
    found = search(parts_of(series, spec, 2), query, spec, Options(k, max_distance, overlap=overlap))
    assert matches_of(found) == naive.search(
        series, query, k, match="windows", max_distance=max_distance, overlap=overlap
    )
    assert found.stages[-1].candidates < sum(map(len, series)) / 2


def test_a_later_window_may_rule_out_two_earlier_ones():
    spec, values = Spec("windows", "none"), np.array([[2.0], [0], [0], [2], [9], [9], [3], [3]])
    load = parts_of([values], spec)[0].load
    starts = [np.array([start]) for start in (0, 2, *[0] * 6, 6, 1)]
    parts = [Part(load, start, start + 2, start) for start in starts]
    assert search(parts, np.zeros((2, 1)), spec, Options(2)).position.tolist() == [1, 6]


def test_a_series_too_long_for_lanes_is_still_a_candidate(monkeypatch):
    monkeypatch.setattr(segment_table, "LANE_VALUES", 200)
    series = walks(20, 6)
    series[7] = np.repeat(series[7], 70, axis=0)
    for normalize in ("none", "zscore"):
        found = planned(series, series[7][::70], 3, normalize=normalize)
        assert found == naive.search(series, series[7][::70], 3, normalize=normalize)
        assert found[0][0] == 7
    spec, queries = Spec("series", "none"), [series[7][::70], series[3]]
    found = search_many(parts_of(series, spec), queries, spec, Options(20))
    assert list(map(matches_of, found)) == [naive.search(series, query, 20) for query in queries]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_flood_of_ties_is_verified_as_it_comes(threads, monkeypatch, eager_threads):
    monkeypatch.setattr(planner, "MANY_HITS", 20_000)
    monkeypatch.setattr(planner, "drop_overlapped", lambda *args: pytest.fail("not all hits are known"))
    series = [np.zeros((150_000, 1)), walks(1, 500, 1)[0]]
    found = planned(series, series[0][:8], 3, match="windows", normalize="none", threads=threads)
    assert found == [(0, start, 0.0) for start in (0, 8, 16)]


def test_a_sparse_choice_of_series_is_searched_again_from_its_memo():
    spec, series = Spec("series", "none"), [values[: 40 - index % 9] for index, values in enumerate(walks(2000, 40))]
    (whole,), among = parts_of(series, spec), np.arange(5, 2000, 23)
    part = Part(whole.load, whole.start[among], whole.stop[among], whole.position[among])
    for query in walks(3, 36, seed=1):
        expected = [(among[at], *rest) for at, *rest in naive.search([series[index] for index in among], query)]
        assert matches_of(search([part], query, spec, Options())) == expected
    assert part.memo.selection.packed


def test_a_share_that_holds_no_seed_is_still_searched():
    spec, series = Spec("windows", "none"), walks(1, 700)
    query = make_query(series[0][:50], spec, Options(100), 2)
    (part,) = parts_of(series, spec)
    table = segment_table.make_table([(part, part.load())], 50)
    prepared, queue = prepare_query(query, table.parts, table.extent), make_queue(query, table)
    queue.bounds[:], queue.priorities[:] = 0, 1
    queue.bounds[2], queue.priorities[1] = np.nan, np.inf
    top_k, statistics = make_top_k(100, np.inf), np.zeros(len(planner.STAGES), cascade.STAGE_STATISTICS)
    hits = cascade.room_for_hits(query)
    count, wanted = cascade.run_cascade(
        query, prepared, table.parts, queue, top_k, statistics, 1, 3, 128, np.inf, -1.0, hits
    )
    assert (sorted(hits["row"][:count]), wanted) == (list(range(256, 512)), 0)


def test_the_records_of_a_table_alone_keep_its_segments_alive():
    (part,) = parts_of(walks(20, 16), Spec())
    values32 = weakref.ref(part.load().values32)
    records = segment_table.make_table([(part, part.load())], 0).parts
    del part
    assert values32() is not None
    del records
    assert values32() is None


def test_a_query_keeps_none_of_its_surplus_ties():
    spec, flat = Spec("windows", "none"), np.zeros((20_000, 1))
    (part,) = parts_of([flat], spec)
    state = planner.QueryState(make_query(flat[:8], spec, Options(3), 1), np.inf, 1, CancellationCheck(None))
    state.search(segment_table.make_table([(part, part.load())], 8), is_only_table=False)
    assert [position.tolist() for position, _ in state._hits] == [list(range(31))]


def test_few_segments_are_held_at_once(monkeypatch):
    monkeypatch.setattr(segment_table, "_MOST_ROWS", 7 * 160)
    spec, series, held, most = Spec("series", "none"), walks(400, 16), weakref.WeakValueDictionary(), []

    def load(first):
        segment = parts_of(series[first : first + 10], spec)[0].load()
        held[first] = segment.values32
        most.append(len(held))
        return segment

    rows = np.arange(10)
    parts = [Part(lambda at=at: load(at), rows * 16, rows * 16 + 16, (rows + at) * STRIDE) for at in range(0, 400, 10)]
    assert matches_of(search(parts, series[399], spec, Options())) == naive.search(series, series[399])
    assert len(most) == 40 and max(most) <= 8


def test_an_error_from_poll_stops_a_long_search():
    spec, noise = Spec("windows", "zscore"), np.random.default_rng(0).normal(size=(400_000, 2))

    def poll():
        raise TimeoutError

    with pytest.raises(TimeoutError):
        search(parts_of([noise], spec), noise[:9000][::-1], spec, Options(radius=9000, poll=poll))


def threaded_search():
    return planned(walks(500, 32), walks(1, 32, seed=1)[0], threads=3)


def test_threads_work_after_a_fork(eager_threads):
    expected = threaded_search()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(threaded_search).get(60) == expected


def test_no_parts_give_no_matches():
    assert matches_of(search([], np.zeros((5, 1)), Spec(), Options())) == []


@pytest.mark.parametrize(
    "options, message",
    [
        ({"k": 0}, "k must be a whole number of at least 1, got 0"),
        ({"k": 2.5}, "k must be a whole number"),
        ({"k": None}, "needs k or max_distance"),
        ({"k": 10**7}, "above the limit"),
        ({"max_distance": -1}, "max_distance must be a number of at least 0"),
        ({"max_distance": float("nan")}, "max_distance must be"),
        ({"overlap": 50}, "overlap must be at most 1"),
        ({"overlap": 0.5}, "overlap applies only to windows"),
        ({"channels": [1, 1]}, "each of the query's 2 channels once"),
        ({"threads": 0}, "threads must be"),
        ({"weights": [1, 2, 3]}, "expected 2 weights"),
    ],
)
def test_bad_options_are_refused_even_with_nothing_to_search(options, message):
    with pytest.raises(InputError, match=message):
        search([], np.zeros((5, 2)), Spec(), Options(**options))


def test_too_many_matches_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MATCHES", 50)
    with pytest.raises(LimitError, match="number of matches"):
        planned(walks(60, 8), np.zeros((8, 2)), None, max_distance=1e9)
