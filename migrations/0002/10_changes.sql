-- The next refresh rewrites each trigger function, since its format is still 1. A partitioned table then gets the
-- triggers that follow MERGE, and is read again whole.
ALTER TABLE tsindex._sources ADD format integer NOT NULL DEFAULT 1, ADD time_unit text;
DROP INDEX tsindex._sources_columns;
ALTER TABLE tsindex._watches ADD derivation jsonb NOT NULL DEFAULT '{}';
ALTER TABLE tsindex._changes ADD is_insert boolean NOT NULL DEFAULT false;
