-- DTW and LB_MV on arrays of [length, channels].
--
-- PostgreSQL raises an error where IEEE arithmetic would overflow or underflow, so every product and quotient of
-- readings is guarded. Sums run in the order that the Python kernels use, which keeps ties identical.

CREATE TYPE tsindex._metric AS (radius bigint, slope float8, p float8, weights float8[], tiny float8, huge float8);
COMMENT ON TYPE tsindex._metric IS
    'The options of a distance. With a slope, the band is Itakura''s. Differences below tiny cost nothing, and those '
    'above huge cost infinity.';

CREATE OR REPLACE FUNCTION tsindex._clamped(reading float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(reading) < 1e-290::float8 THEN 0
            WHEN abs(reading) > 8e307::float8 THEN sign(reading) * 8e307::float8 ELSE reading END;
COMMENT ON FUNCTION tsindex._clamped IS 'Holds a reading to the range in which differences and means raise no error.';

CREATE OR REPLACE FUNCTION tsindex._safe_divide(reading float8, scale float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN scale > 1 THEN CASE WHEN abs(reading) < scale * 1e-300::float8 THEN 0 ELSE reading / scale END
            WHEN abs(reading) > scale * 8e307::float8 THEN sign(reading) * 8e307::float8 ELSE reading / scale END;
COMMENT ON FUNCTION tsindex._safe_divide IS 'Divides without overflow or underflow.';

CREATE OR REPLACE FUNCTION tsindex._channel_cost(gap float8, weight float8, p float8, tiny float8, huge float8)
RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN gap <= tiny THEN 0 WHEN gap >= huge THEN CASE weight WHEN 0 THEN 0 ELSE 'infinity'::float8 END
            WHEN p = 2 THEN weight * (gap * gap) ELSE weight * gap ^ p END;
COMMENT ON FUNCTION tsindex._channel_cost IS
    'What a difference on one channel adds to a sum. A negative one adds nothing.';

CREATE OR REPLACE FUNCTION tsindex._cost_to_distance(cost float8, p float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN CASE WHEN p = 2 THEN sqrt(cost) ELSE cost ^ (1 / p) END;
COMMENT ON FUNCTION tsindex._cost_to_distance IS 'Converts a sum of costs to a distance.';

CREATE OR REPLACE FUNCTION tsindex._check_series(readings float8[], name text, channels integer DEFAULT NULL)
RETURNS void LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    width constant integer := coalesce(array_length(readings, 2), 1);
    shape constant text := 'write it as [length, channels], such as ''{{1,2},{3,4},{5,6}}'' for 3 steps of 2 channels';
BEGIN
    IF coalesce(cardinality(readings), 0) = 0 THEN
        PERFORM tsindex._fail('22023',
            format('%s is %s', name, CASE WHEN readings IS NULL THEN 'NULL' ELSE 'empty' END), shape);
    ELSIF array_ndims(readings) > 2 THEN
        PERFORM tsindex._fail('22023',
            format('%s must have the shape [length, channels], got %s', name, array_dims(readings)), shape);
    ELSIF width <> channels THEN
        PERFORM tsindex._fail('22023',
            format('expected %s channel%s in %s, got %s', channels, CASE WHEN channels > 1 THEN 's' END, name, width),
            CASE array_length(readings, 1) WHEN channels THEN 'it looks transposed: pass [length, channels]'
                 ELSE shape END);
    ELSIF width > 256 THEN
        PERFORM tsindex._fail('54000',
            format('the number of channels in %s is %s, above the limit of 256', name, width), shape);
    ELSIF ('infinity' > ALL (readings) AND '-infinity' < ALL (readings)) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023',
            format('%s has %s at row %s, channel %s', name, coalesce(reading::text, 'NULL'),
                   (place - 1) / width + 1, (place - 1) % width + 1),
            'fill or drop that row')
        FROM unnest(readings) WITH ORDINALITY r(reading, place) WHERE (abs(reading) < 'infinity') IS NOT TRUE;
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_series IS
    'Refuses an array that is not finite numbers of [length, channels] or [length].';

CREATE OR REPLACE FUNCTION tsindex._as_series(readings float8[], scale float8[] DEFAULT NULL) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    width constant integer := coalesce(array_length(readings, 2), 1);
    series float8[] := array_fill(0::float8, ARRAY[array_length(readings, 1), width]);
    reading float8; place integer := 0;
BEGIN
    FOREACH reading IN ARRAY readings LOOP
        reading := tsindex._clamped(reading);
        series[place / width + 1][place % width + 1] :=
            tsindex._safe_divide(reading, coalesce(scale[place % width + 1], 1));
        place := place + 1;
    END LOOP;
    RETURN series;
END $$;
COMMENT ON FUNCTION tsindex._as_series IS
    'Gives a checked array two dimensions that count from 1, and divides each channel by its scale.';

CREATE OR REPLACE FUNCTION tsindex._check_at_least(name text, value float8, smallest float8) RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF value < smallest OR value >= 'infinity' THEN
        PERFORM tsindex._fail('22023',
            format('%s must be a finite number of at least %s, got %s', name, smallest, value),
            'leave it out for the default');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_at_least IS 'Refuses an option that is too small, infinite or NaN.';

CREATE OR REPLACE FUNCTION tsindex._as_metric(channels integer, radius bigint, band text, slope float8, p float8,
                                              weights float8[])
RETURNS tsindex._metric LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    lightest float8 := 1; heaviest float8 := 1;
BEGIN
    IF band NOT IN ('sakoe_chiba', 'itakura') THEN
        PERFORM tsindex._fail('22023', format('unknown band "%s"', band), 'use one of sakoe_chiba, itakura');
    ELSIF band = 'itakura' AND radius IS NOT NULL THEN
        PERFORM tsindex._fail('22023', format('band ''itakura'' takes a slope, not a radius, got radius %s', radius),
                              'leave the radius out');
    END IF;
    PERFORM tsindex._check_at_least('radius', radius, 0), tsindex._check_at_least('slope', slope, 1),
            tsindex._check_at_least('p', p, 1);
    IF weights IS NOT NULL THEN
        IF cardinality(weights) <> channels OR array_ndims(weights) > 1 THEN
            PERFORM tsindex._fail('22023',
                format('expected %s weight%s, one a channel, got %s',
                       channels, CASE WHEN channels > 1 THEN 's' END, weights),
                'list them in the order of the channels');
        ELSIF (0 <= ALL (weights) AND 'infinity' > ALL (weights) AND 0 < ANY (weights)) IS NOT TRUE THEN
            PERFORM tsindex._fail('22023',
                format('weights must be finite, not negative and not all zero, got %s', weights),
                'a weight of 0 ignores its channel');
        END IF;
        SELECT least(min(w), 1), greatest(max(w), 1) INTO lightest, heaviest FROM unnest(weights) w WHERE w > 0;
    END IF;
    p := coalesce(p, 2);
    RETURN (least(radius, 1::int8 << 40), CASE band WHEN 'itakura' THEN least(coalesce(slope, 2), 1e9) END, p,
            coalesce(weights[:], array_fill(1::float8, ARRAY[channels])),
            exp((-736 - ln(lightest)) / p), exp((690 - ln(heaviest)) / p))::tsindex._metric;
END $$;
COMMENT ON FUNCTION tsindex._as_metric IS 'Checks the options of a distance. No radius means no band.';

CREATE OR REPLACE FUNCTION tsindex._band(n bigint, m bigint, metric tsindex._metric) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    radius constant bigint := metric.radius; slope constant float8 := metric.slope;
BEGIN
    IF slope IS NULL THEN
        RETURN ARRAY(
            SELECT ARRAY[greatest(1, j - radius - greatest(0, m - n)), least(n, j + radius + greatest(0, n - m))]
            FROM generate_series(1, m) j);
    END IF;
    -- A cell is inside Itakura's parallelogram if the slopes to both corners, on a square, are within the limit.
    RETURN ARRAY(
        SELECT (SELECT ARRAY[coalesce(min(i), 0) + 1, coalesce(max(i), -1) + 1]
                FROM generate_series(0, n - 1) i,
                     LATERAL (SELECT i * m, j * n, (n - 1 - i) * m, (m - 1 - j) * n) cell (x, y, u, v)
                WHERE x <= slope * y + 1e-7 AND y <= slope * x + 1e-7
                  AND u <= slope * v + 1e-7 AND v <= slope * u + 1e-7)
        FROM generate_series(0, m - 1) j);
END $$;
COMMENT ON FUNCTION tsindex._band IS
    'For each of a candidate''s m rows, the first and last of the query''s n rows that it may be aligned with.';

CREATE OR REPLACE FUNCTION tsindex._envelope(query float8[], band integer[], OUT low float8[], OUT high float8[])
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    width constant integer := array_length(query, 2);
    lowest float8; highest float8;
BEGIN
    low := array_fill(0::float8, ARRAY[array_length(band, 1), width]);
    high := low;
    FOR j IN 1 .. array_length(band, 1) LOOP
        FOR c IN 1 .. width LOOP
            lowest := 'infinity';
            highest := '-infinity';
            FOR i IN band[j][1] .. band[j][2] LOOP
                lowest := least(lowest, query[i][c]);
                highest := greatest(highest, query[i][c]);
            END LOOP;
            low[j][c] := lowest;
            high[j][c] := highest;
        END LOOP;
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._envelope IS
    'The query''s running minimum and maximum over the band, at each row of a candidate.';

CREATE OR REPLACE FUNCTION tsindex._lower_bound(candidate float8[], low float8[], high float8[],
                                                metric tsindex._metric) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    p constant float8 := metric.p; tiny constant float8 := metric.tiny; huge constant float8 := metric.huge;
    weight float8; total float8 := 0;
BEGIN
    FOR c IN 1 .. array_length(candidate, 2) LOOP
        weight := (metric.weights)[c];
        FOR j IN 1 .. array_length(candidate, 1) LOOP
            total := total + tsindex._channel_cost(greatest(candidate[j][c] - high[j][c], low[j][c] - candidate[j][c]),
                                           weight, p, tiny, huge);
        END LOOP;
    END LOOP;
    RETURN tsindex._cost_to_distance(total, p);
END $$;
COMMENT ON FUNCTION tsindex._lower_bound IS 'LB_MV: how far a candidate lies outside an envelope.';

CREATE OR REPLACE FUNCTION tsindex._bounded_dtw(query float8[], candidate float8[], band integer[],
                                                metric tsindex._metric, cutoff float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    p constant float8 := metric.p; tiny constant float8 := metric.tiny; huge constant float8 := metric.huge;
    weights constant float8[] := metric.weights;
    n constant integer := array_length(query, 1); width constant integer := array_length(query, 2);
    -- This is one row of the matrix, overwritten in place. Cell 0 is the corner that the first cell steps from.
    totals float8[] := array_fill('infinity'::float8, ARRAY[n + 1], '{0}');
    first integer; cleared_to integer := 0; diagonal float8; total float8; best float8; cost float8; gap float8;
BEGIN
    totals[0] := 0;
    FOR j IN 1 .. array_length(candidate, 1) LOOP
        first := band[j][1];
        diagonal := totals[first - 1];
        FOR i IN cleared_to .. first - 1 LOOP
            totals[i] := 'infinity';
        END LOOP;
        cleared_to := first;
        total := 'infinity';
        best := 'infinity';
        FOR i IN first .. band[j][2] LOOP
            cost := 0;
            FOR c IN 1 .. width LOOP
                gap := abs(candidate[j][c] - query[i][c]);
                cost := cost + tsindex._channel_cost(gap, weights[c], p, tiny, huge);
            END LOOP;
            total := cost + least(total, diagonal, totals[i]);
            diagonal := totals[i];
            totals[i] := total;
            best := least(best, total);
        END LOOP;
        IF best = 'infinity' OR tsindex._cost_to_distance(best, p) > cutoff THEN
            RETURN 'infinity';
        END IF;
    END LOOP;
    RETURN tsindex._cost_to_distance(totals[n], p);
END $$;
COMMENT ON FUNCTION tsindex._bounded_dtw IS
    'The DTW distance, or infinity as soon as it is known to be above the cutoff.';

CREATE OR REPLACE FUNCTION tsindex.dtw(
    a float8[], b float8[], radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2,
    p float8 DEFAULT 2, weights float8[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 10000 AS $$
DECLARE
    width constant integer := coalesce(array_length(a, 2), 1);
    metric tsindex._metric;
BEGIN
    IF a IS NULL OR b IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM tsindex._check_series(a, 'a'), tsindex._check_series(b, 'b', width);
    metric := tsindex._as_metric(width, radius, band, slope, p, weights);
    RETURN tsindex._bounded_dtw(tsindex._as_series(a), tsindex._as_series(b),
                                tsindex._band(array_length(a, 1), array_length(b, 1), metric), metric, 'infinity');
END $$;
COMMENT ON FUNCTION tsindex.dtw IS
    'The dependent DTW distance between two arrays of [length, channels]. With no radius it is unconstrained.';

CREATE OR REPLACE FUNCTION tsindex.lb_mv(
    query float8[], candidate float8[], radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba',
    slope float8 DEFAULT 2, p float8 DEFAULT 2, weights float8[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 5000 AS $$
DECLARE
    width constant integer := coalesce(array_length(query, 2), 1);
    metric tsindex._metric;
BEGIN
    IF query IS NULL OR candidate IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM tsindex._check_series(query, 'the query'), tsindex._check_series(candidate, 'the candidate', width);
    metric := tsindex._as_metric(width, radius, band, slope, p, weights);
    RETURN (SELECT tsindex._lower_bound(tsindex._as_series(candidate), low, high, metric)
            FROM tsindex._envelope(tsindex._as_series(query),
                                   tsindex._band(array_length(query, 1), array_length(candidate, 1), metric)));
END $$;
COMMENT ON FUNCTION tsindex.lb_mv IS
    'The lower bound of Rath and Manmatha. It is never above dtw() with the same options.';

CREATE OR REPLACE FUNCTION tsindex._centred(series float8[], standardise boolean) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    n constant integer := array_length(series, 1);
    origin float8; size float8; mean float8; deviation float8; value float8;
BEGIN
    FOR c IN 1 .. array_length(series, 2) LOOP
        -- Measured from the first row, a constant channel is exactly zero and an offset costs no precision.
        origin := series[1][c];
        size := 0;
        FOR i IN 1 .. n LOOP
            size := greatest(size, abs(series[i][c] - origin));
        END LOOP;
        -- Dividing by a power of two changes no digit, and brings the sums and squares into range.
        size := CASE size WHEN 0 THEN 1 ELSE 2 ^ floor(ln(size) / ln(2::float8)) END;
        mean := 0;
        FOR i IN 1 .. n LOOP
            value := tsindex._safe_divide(series[i][c] - origin, size);
            series[i][c] := value;
            mean := mean + value;
        END LOOP;
        mean := mean / n;
        IF standardise THEN
            deviation := 0;
            FOR i IN 1 .. n LOOP
                deviation := deviation + tsindex._channel_cost(abs(series[i][c] - mean), 1, 2, 1e-150, 1e150);
            END LOOP;
            deviation := CASE deviation WHEN 0 THEN 1 ELSE sqrt(deviation / n) END;
        ELSE
            deviation := 1 / size;
        END IF;
        FOR i IN 1 .. n LOOP
            series[i][c] := tsindex._safe_divide(series[i][c] - mean, deviation);
        END LOOP;
    END LOOP;
    RETURN series;
END $$;
COMMENT ON FUNCTION tsindex._centred IS
    'Subtracts each channel''s mean and, if asked, divides by its population deviation. A constant becomes zeros.';
