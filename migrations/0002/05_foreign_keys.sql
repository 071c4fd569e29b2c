-- Triggers take the place of the foreign keys, for the reason given in sql/89_cascades.sql.
DO $$
DECLARE
    foreign_key record;
BEGIN
    FOR foreign_key IN SELECT conrelid::regclass AS owner, conname FROM pg_catalog.pg_constraint
                       WHERE connamespace = 'tsindex'::regnamespace AND contype = 'f' LOOP
        EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', foreign_key.owner, foreign_key.conname);
    END LOOP;
END $$;
