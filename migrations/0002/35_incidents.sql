-- The columns that format 2 adds to alerts and forecast runs.

ALTER TABLE tsindex._alerts ADD until bigint, ADD ended bigint, ADD profile float8;

ALTER TABLE tsindex._issues
    ADD first_step bigint,
    ADD grid integer,
    ADD horizon integer,
    ADD is_superseded boolean NOT NULL DEFAULT false,
    ADD former_columns name[];
