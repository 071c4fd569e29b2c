-- The files here run in name order, in a schema that the installer or CREATE EXTENSION has just made.

COMMENT ON SCHEMA tsindex IS 'Exact DTW search and Bayesian network forecasts over tables. Names that begin with _ are internal.';

CREATE FUNCTION tsindex.format_version() RETURNS integer
LANGUAGE sql IMMUTABLE RETURN 1;
COMMENT ON FUNCTION tsindex.format_version IS 'The version of the format in which tsindex stores its data.';

CREATE FUNCTION tsindex._tie_to_extension(object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'tsindex') THEN
        EXECUTE format('ALTER %s DEPENDS ON EXTENSION tsindex', object);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._tie_to_extension IS 'Makes DROP EXTENSION remove a generated object too.';
