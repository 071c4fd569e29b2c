-- The columns that format 2 adds to alerts and forecast runs.

ALTER TABLE tsindex._alerts ADD until bigint, ADD ended bigint;
