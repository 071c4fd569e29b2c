-- The columns that format 2 adds to the tables of models.

ALTER TABLE tsindex._models ALTER aggregate DROP NOT NULL;

ALTER TABLE tsindex._fits
    ADD purged_until jsonb NOT NULL DEFAULT '{}',
    ADD stale_after bigint,
    ADD timetable jsonb,
    ADD has_strays boolean NOT NULL DEFAULT false,
    ADD awaited text[] NOT NULL DEFAULT '{}';
