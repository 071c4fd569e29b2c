-- The files here describe the current format, and run in name order. An upgrade runs them over an earlier format, which
-- is why each statement tolerates an object that exists. A change to an existing table also needs its ALTER TABLE in
-- the newest folder of migrations/.

COMMENT ON SCHEMA tsindex IS
    'Exact DTW search and Bayesian network forecasts over tables. Names that begin with _ are internal.';

CREATE OR REPLACE FUNCTION tsindex.format_version() RETURNS integer
LANGUAGE sql IMMUTABLE RETURN 2;
COMMENT ON FUNCTION tsindex.format_version IS 'The version of the format in which tsindex stores its data.';

CREATE OR REPLACE FUNCTION tsindex._tie_to_extension(object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'tsindex') THEN
        EXECUTE format('ALTER %s DEPENDS ON EXTENSION tsindex', object);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._tie_to_extension IS 'Makes DROP EXTENSION remove a generated object too.';
