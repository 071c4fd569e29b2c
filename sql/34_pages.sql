-- The readings of large segments, and what is made from them, in pages.
--
-- PostgreSQL writes a long value again whole to change one byte of it. In pages, a refresh can blank the few readings
-- that have been overwritten, and leave the rest of the segment as it is. tsindex/search/blanking.py does that.

CREATE TABLE IF NOT EXISTS tsindex._pages (
    index_id uuid NOT NULL,
    segment uuid NOT NULL,
    part text COLLATE "C" NOT NULL,
    page integer NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (segment, part, page)
) WITH (toast_tuple_target = 8160);
ALTER TABLE tsindex._pages ALTER bytes SET STORAGE EXTERNAL;
COMMENT ON TABLE tsindex._pages IS
    'The columns of large segments, by the segment''s first id and the column''s name, 4,000 bytes to a page.';

-- The array is made once in a statement, however many slices that reads.
CREATE OR REPLACE VIEW tsindex._readable_pages WITH (security_barrier) AS
SELECT * FROM tsindex._pages WHERE index_id = ANY (ARRAY(SELECT id FROM tsindex._readable_indexes))
ORDER BY segment, part, page;
COMMENT ON VIEW tsindex._readable_pages IS 'The pages that the current role may see.';

-- The planner cannot see how few pages a slice has, so it would sort them, or compile the query for half a second.
CREATE OR REPLACE FUNCTION tsindex._read_pages(column_name text, page_bytes integer, first_ids uuid[], places integer[],
                                               skips integer[], sizes integer[])
RETURNS TABLE (place integer, bytes bytea)
LANGUAGE plpgsql STABLE STRICT ROWS 1 SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET work_mem = '64MB' AS $$
BEGIN
    -- Only a comparison with a plain column reaches the B-tree through a security barrier.
    RETURN QUERY
    SELECT wanted.place, (
        SELECT substr(string_agg(pages.bytes, ''), skipped % page_bytes + 1, size)
        FROM (SELECT p.bytes FROM tsindex._readable_pages p
              WHERE segment = first_id AND part = column_name COLLATE "C" AND page BETWEEN low AND high
              ORDER BY page) pages)
    FROM (SELECT *, skipped / page_bytes AS low, (skipped + size - 1) / page_bytes AS high
          FROM unnest(first_ids, places, skips, sizes) given (first_id, place, skipped, size) OFFSET 0) wanted;
END $$;
COMMENT ON FUNCTION tsindex._read_pages IS 'Slices of one column of some segments, each with its given place.';

CREATE OR REPLACE FUNCTION tsindex._joined_pages(first_id uuid, column_name text) RETURNS bytea
LANGUAGE sql STABLE
RETURN (SELECT string_agg(bytes, '' ORDER BY page) FROM tsindex._readable_pages
        WHERE segment = first_id AND part = column_name);
COMMENT ON FUNCTION tsindex._joined_pages IS 'A column of a segment from its pages, or NULL if it has none.';

CREATE OR REPLACE FUNCTION tsindex._delete_pages() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._pages WHERE segment = coalesce(OLD.earlier_ids[1], OLD.id);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_pages IS 'Acts as ON DELETE CASCADE for the pages of a segment.';

CREATE OR REPLACE TRIGGER delete_pages AFTER DELETE ON tsindex._segments
FOR EACH ROW WHEN (OLD.paged_bytes IS NOT NULL) EXECUTE FUNCTION tsindex._delete_pages();
