-- Checking a model's graph when it is declared. The Python package relies on these checks and does not repeat them.

CREATE OR REPLACE FUNCTION tsindex._key_texts(relation regclass, series text[], names text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    state constant jsonb := jsonb_build_object('watch', jsonb_build_object('series', series),
                                               'source', tsindex._describe_key(relation, series));
BEGIN
    IF series = '{}' OR names IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN jsonb_object(names, tsindex._given_keys(state, names));
EXCEPTION WHEN data_exception THEN
    PERFORM tsindex._fail('22023', 'unknown series: ' || SQLERRM,
                          format('one series is a value of %s%s', array_to_string(series, ', '),
                                 CASE WHEN cardinality(series) > 1 THEN ', as a JSON array such as ["a", 1]' END));
END $$;
COMMENT ON FUNCTION tsindex._key_texts IS 'Maps each name of a series, however it is spelled, to the text of its key.';

CREATE OR REPLACE FUNCTION tsindex._find_cycle(parents text[], children text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The nodes that have children are numbered from 1. The links of each run from next_link to last_link.
    names text[];
    next_link integer[];
    last_link integer[];
    link_target integer[];
    -- A node's state is 0 before it is reached, its depth while it is on the path, and -1 once it is done.
    state integer[];
    path integer[];
    depth integer;
    node integer;
BEGIN
    WITH links AS (
        SELECT *, row_number() OVER (ORDER BY parent COLLATE "C", child COLLATE "C") AS place
        FROM unnest(parents, children) l(parent, child)
    ), nodes AS (
        SELECT parent AS name, min(place) AS low, max(place) AS high, row_number() OVER (ORDER BY min(place)) AS id
        FROM links GROUP BY 1
    )
    SELECT array_agg(name ORDER BY id), array_agg(low ORDER BY id), array_agg(high ORDER BY id), array_agg(0),
           (SELECT array_agg(coalesce(n.id, 0) ORDER BY place) FROM links LEFT JOIN nodes n ON n.name = child)
    INTO names, next_link, last_link, state, link_target FROM nodes;

    FOR root IN 1 .. coalesce(cardinality(names), 0) LOOP
        CONTINUE WHEN state[root] <> 0;
        path := ARRAY[root];
        depth := 1;
        state[root] := 1;
        WHILE depth > 0 LOOP
            node := path[depth];
            IF next_link[node] > last_link[node] THEN
                state[node] := -1;
                depth := depth - 1;
                CONTINUE;
            END IF;
            next_link[node] := next_link[node] + 1;
            node := link_target[next_link[node] - 1];
            IF state[node] > 0 THEN
                RETURN ARRAY(SELECT names[n] FROM unnest(path[state[node]:depth] || node) n);
            ELSIF state[node] = 0 THEN
                depth := depth + 1;
                path[depth] := node;
                state[node] := depth;
            END IF;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._find_cycle IS
    'Searches these links depth first. Returns a cycle with its first node repeated at the end, or NULL.';

CREATE OR REPLACE FUNCTION tsindex._check_graph_form(edges jsonb, groups jsonb, totals jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM tsindex._fail('22023', format('%s must be a JSON %s, got %s', name, form, value), 'for example ' || example)
    FROM (VALUES ('edges', edges, 'array', '[["a", "c"], ["b", "c", 1]]'),
                 ('groups', groups, 'array', '[["a", "b"]]'),
                 ('totals', totals, 'object', '{"inflow": {"a": 1, "b": 1}}')) argument(name, value, form, example)
    WHERE jsonb_typeof(value) <> form;

    PERFORM tsindex._fail('22023', format('an edge must be (parent, child) or (parent, child, lag), got %s', edge),
                          'give a list of such edges')
    FROM jsonb_array_elements(edges) edge
    WHERE jsonb_typeof(edge) <> 'array' OR edge ->> 0 IS NULL OR edge ->> 1 IS NULL OR edge -> 3 IS NOT NULL;
    PERFORM tsindex._fail('22023', format('the lag of edge %s -> %s must be a whole number from 0, got %s',
                                          edge ->> 0, edge ->> 1, edge -> 2), 'lag 0 is the same step')
    FROM jsonb_array_elements(edges) edge WHERE (edge -> 2)::text !~ '^"?[0-9]{1,9}"?$';
    PERFORM tsindex._check_limit('the lag of an edge', (edge ->> 2)::integer, 64) FROM jsonb_array_elements(edges) edge;

    PERFORM tsindex._fail('22023', format('a group must be a list of series, got %s', members),
                          'give a list of such lists')
    FROM jsonb_array_elements(groups) members WHERE jsonb_typeof(members) <> 'array' OR members @> '[null]';
    PERFORM tsindex._check_limit('the size of a group', jsonb_array_length(members), 64)
    FROM jsonb_array_elements(groups) members;

    PERFORM tsindex._fail('22023', format('total %L must map series to weights, got %s', key, value),
                          'for example {"a": 1, "b": -1}')
    FROM jsonb_each(totals) WHERE jsonb_typeof(value) <> 'object' OR value = '{}';
    PERFORM tsindex._fail('22023', format('the weight of %L in total %L must be a number, got %s',
                                          part.key, total.key, part.value), 'use 1 to add and -1 to subtract')
    FROM jsonb_each(totals) total, jsonb_each(total.value) part WHERE NOT part.value @? 'strict $ ? (@.abs() < 1e308)';
    PERFORM tsindex._fail('22023', format('the weights of total %L are all zero', total.key),
                          'use 1 to add and -1 to subtract')
    FROM jsonb_each(totals) total WHERE NOT EXISTS (SELECT FROM jsonb_each(total.value) part WHERE part.value <> '0');
END $$;
COMMENT ON FUNCTION tsindex._check_graph_form IS 'Refuses edges, groups or totals of the wrong shape.';

CREATE OR REPLACE FUNCTION tsindex._check_graph_order(edges jsonb, groups jsonb, totals jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cycle text[];
    group_of jsonb;
BEGIN
    PERFORM tsindex._fail('22023', format('total %L is fixed by its members, so it cannot be in %s', name, place),
                          'a total may only be a parent')
    FROM (SELECT edge ->> 1, 'the edges as a child' FROM jsonb_array_elements(edges) edge
          UNION ALL
          SELECT member, 'a group' FROM jsonb_array_elements(groups) members, jsonb_array_elements_text(members) member
         ) mention(name, place)
    WHERE totals ? name;
    PERFORM tsindex._fail('22023', format('series %L is in the groups twice', member), 'merge the groups that share it')
    FROM jsonb_array_elements(groups) members, jsonb_array_elements_text(members) member
    GROUP BY member HAVING count(*) > 1;

    SELECT tsindex._find_cycle(array_agg(part), array_agg(key)) INTO cycle
    FROM jsonb_each(totals), jsonb_object_keys(value) part;
    IF cycle IS NOT NULL THEN
        PERFORM tsindex._fail('22023', 'totals form a cycle: ' || array_to_string(cycle, ' -> '),
                              'write one of them in terms of series');
    END IF;

    -- A chain graph has no cycle once each group is drawn as one node.
    SELECT jsonb_object_agg(member, label) INTO group_of
    FROM jsonb_array_elements(groups) members, jsonb_array_elements_text(members) member,
         LATERAL (SELECT format('(%s)', string_agg(name, ' - ')) FROM jsonb_array_elements_text(members) name) l(label)
    WHERE jsonb_array_length(members) > 1;
    SELECT tsindex._find_cycle(array_agg(coalesce(group_of ->> parent, parent)),
                               array_agg(coalesce(group_of ->> child, child))) INTO cycle
    FROM (SELECT edge ->> 0, edge ->> 1 FROM jsonb_array_elements(edges) edge
          WHERE coalesce((edge ->> 2)::integer, 0) = 0
          UNION ALL
          SELECT part, key FROM jsonb_each(totals), jsonb_object_keys(value) part) link(parent, child);
    IF EXISTS (SELECT FROM jsonb_each_text(group_of) WHERE value = ANY (cycle)) THEN
        PERFORM tsindex._fail(
            '22023', 'edges and groups form a partly directed cycle: ' || array_to_string(cycle, ' -> '),
            'remove an edge, give it a lag, or split the group');
    ELSIF cycle IS NOT NULL THEN
        PERFORM tsindex._fail('22023', 'edges form a cycle: ' || array_to_string(cycle, ' -> '),
                              'remove one, or give it a lag');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_graph_order IS 'Refuses edges, groups and totals that are not a chain graph.';

CREATE OR REPLACE FUNCTION tsindex._check_neighbours(neighbours jsonb, totals jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(neighbours) <> 'array' THEN
        PERFORM tsindex._fail('22023', format('neighbours must be a JSON array, got %s', neighbours),
                              'for example [["a", "b"], ["b", "c"]]');
    END IF;
    PERFORM tsindex._fail('22023', format('neighbours come in pairs of series, got %s', pair),
                          'give a list of such pairs')
    FROM jsonb_array_elements(neighbours) pair
    WHERE jsonb_typeof(pair) <> 'array' OR pair ->> 0 IS NULL OR pair ->> 1 IS NULL OR pair -> 2 IS NOT NULL;
    PERFORM tsindex._fail('22023', format('total %L is fixed by its members, so it cannot be a neighbour', name),
                          'a total may only be a parent')
    FROM jsonb_array_elements(neighbours) pair, jsonb_array_elements_text(pair) name WHERE totals ? name;
END $$;
COMMENT ON FUNCTION tsindex._check_neighbours IS 'Refuses neighbours of the wrong shape. They may form cycles.';

CREATE OR REPLACE FUNCTION tsindex._checked_graph(
    relation regclass, series text[], target text[],
    INOUT edges jsonb, INOUT groups jsonb, INOUT totals jsonb, INOUT neighbours jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mentioned_in jsonb;
    names text[];
    texts jsonb;
BEGIN
    PERFORM tsindex._check_graph_form(edges, groups, totals), tsindex._check_neighbours(neighbours, totals);
    SELECT jsonb_object_agg(name, place), array_agg(DISTINCT name) INTO mentioned_in, names
    FROM (SELECT edge ->> side, 'the edges' FROM jsonb_array_elements(edges) edge, generate_series(0, 1) side
          UNION ALL
          SELECT member, 'a group' FROM jsonb_array_elements(groups) members, jsonb_array_elements_text(members) member
          UNION ALL
          SELECT pair ->> side, 'the neighbours' FROM jsonb_array_elements(neighbours) pair, generate_series(0, 1) side
          UNION ALL
          SELECT part, format('total %L', key) FROM jsonb_each(totals), jsonb_object_keys(value) part
         ) mention(name, place)
    WHERE NOT totals ? name;

    -- With no series column, the series are the targets. Otherwise any series may yet get its first reading.
    IF series = '{}' THEN
        PERFORM tsindex._fail('22023', format('the name %L is used for two series or totals', name),
                              'a total needs a name of its own')
        FROM unnest(target) name WHERE totals ? name;
        PERFORM tsindex._fail('22023', format('unknown series %L in %s', name, mentioned_in ->> name),
                              format('the series are the targets, %s', array_to_string(target, ', ')))
        FROM unnest(names) name WHERE name <> ALL (target);
    END IF;

    texts := tsindex._key_texts(relation, series, names);
    SELECT coalesce(jsonb_agg(jsonb_build_array(coalesce(texts ->> (edge ->> 0), edge ->> 0),
                                                coalesce(texts ->> (edge ->> 1), edge ->> 1),
                                                coalesce((edge ->> 2)::integer, 0))), '[]')
    INTO edges FROM jsonb_array_elements(edges) edge;
    SELECT coalesce(jsonb_agg(to_jsonb(ARRAY(SELECT coalesce(texts ->> member, member)
                                             FROM jsonb_array_elements_text(members) member))), '[]')
    INTO groups FROM jsonb_array_elements(groups) members;
    SELECT coalesce(jsonb_object_agg(total.key, (SELECT jsonb_object_agg(coalesce(texts ->> key, key), value)
                                                 FROM jsonb_each(total.value))), '{}')
    INTO totals FROM jsonb_each(totals) total;
    SELECT coalesce(jsonb_agg(jsonb_build_array(one, other)), '[]') INTO neighbours
    FROM jsonb_array_elements(neighbours) pair,
         LATERAL (SELECT coalesce(texts ->> (pair ->> 0), pair ->> 0), coalesce(texts ->> (pair ->> 1), pair ->> 1)
                 ) spelled(one, other);
    PERFORM tsindex._check_graph_order(edges, groups, totals);
END $$;
COMMENT ON FUNCTION tsindex._checked_graph IS
    'Checks a graph, and returns it with each series as the text of its key and each edge with its lag.';
