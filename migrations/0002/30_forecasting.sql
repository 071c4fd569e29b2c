-- The columns that format 2 adds to the tables of models.

ALTER TABLE tsindex._fits
    ADD purged_until jsonb NOT NULL DEFAULT '{}',
    ADD stale_after bigint,
    ADD timetable jsonb,
    ADD has_wild_times boolean NOT NULL DEFAULT false,
    ADD awaited text[] NOT NULL DEFAULT '{}',
    ADD known_steps integer NOT NULL DEFAULT 1,
    ADD occasions integer[] NOT NULL DEFAULT '{}',
    ADD event_shares jsonb NOT NULL DEFAULT '{}',
    ADD column_numbers jsonb NOT NULL DEFAULT '{}',
    ADD first_step bigint,
    ADD may_be_purged boolean NOT NULL DEFAULT true;

ALTER TABLE tsindex._models
    ALTER aggregate DROP NOT NULL,
    ALTER keep DROP NOT NULL,
    ADD known text[] NOT NULL DEFAULT '{}',
    ADD known_watch integer,
    ADD neighbours jsonb NOT NULL DEFAULT '[]',
    ADD fitted_as jsonb;

-- Format 1 stored its default. The present one keeps every run at least as long.
UPDATE tsindex._models SET keep = NULL WHERE keep = '7 days';

SELECT tsindex._format_1_set_aside('create_model');
