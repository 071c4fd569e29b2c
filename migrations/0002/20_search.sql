-- An index of format 1 keeps answering from its segments. Its measured_rows is NULL, so its next refresh rebuilds it
-- under the new rules, and gives its own search function the new arguments.

ALTER TABLE tsindex._indexes
    ADD scale float8[],
    ADD match_given boolean NOT NULL DEFAULT true,
    ADD measured_rows bigint,
    ADD problem text;

ALTER TABLE tsindex._segments
    ADD is_expiring boolean NOT NULL DEFAULT false,
    ADD incomplete_pieces bytea NOT NULL DEFAULT '',
    ADD incomplete_times bytea NOT NULL DEFAULT '',
    ADD incomplete_readings bytea NOT NULL DEFAULT '',
    ADD coarse bytea NOT NULL DEFAULT '',
    ADD paged_bytes jsonb,
    ADD earlier_ids uuid[] NOT NULL DEFAULT '{}';

SELECT tsindex._format_1_set_aside(name) FROM unnest('{create_index, nearest, stretch}'::name[]) name;
