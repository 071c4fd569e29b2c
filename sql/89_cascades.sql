-- What goes with a deleted watch, index or model.
--
-- The tables have no foreign keys, because a restore of data into an existing schema fills them in order of name.
-- Instead, a table belongs to its owner by the name of a column: watch, index_id or model.

CREATE OR REPLACE FUNCTION tsindex._delete_dependent_rows() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependent regclass;
BEGIN
    FOR dependent IN
        SELECT c.oid FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'r' AND attname = TG_ARGV[0] ORDER BY relname
    LOOP
        EXECUTE format('DELETE FROM %s WHERE %I = $1', dependent, TG_ARGV[0]) USING OLD.id;
    END LOOP;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_dependent_rows IS
    'Acts as ON DELETE CASCADE for every table that has the column named by the trigger''s argument.';

CREATE OR REPLACE TRIGGER delete_dependent_rows AFTER DELETE ON tsindex._watches
FOR EACH ROW EXECUTE FUNCTION tsindex._delete_dependent_rows('watch');

CREATE OR REPLACE TRIGGER delete_dependent_rows AFTER DELETE ON tsindex._indexes
FOR EACH ROW EXECUTE FUNCTION tsindex._delete_dependent_rows('index_id');

CREATE OR REPLACE TRIGGER delete_dependent_rows AFTER DELETE ON tsindex._models
FOR EACH ROW EXECUTE FUNCTION tsindex._delete_dependent_rows('model');
