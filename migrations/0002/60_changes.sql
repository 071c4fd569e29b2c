-- Format 1 could lose the rows of a citext key, so such a table is read again whole.
UPDATE tsindex._watches w SET fingerprint = NULL, members = '{"untracked 0": "(,)"}'
WHERE members IS NOT NULL AND EXISTS (
    SELECT FROM pg_attribute
    WHERE attrelid = w.relation AND attname = ANY (w.series) AND tsindex._type_signature(atttypid) ~ 'citext');

SELECT tsindex._drop_abandoned_sources();
