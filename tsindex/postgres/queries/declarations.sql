-- For SQLAlchemy and Alembic. Braces mark quoted literals, since these must also serve in offline scripts.

-- name: if_missing
-- One of this name over another table is not skipped, so that create_index or create_model refuses the name.
WHERE to_regclass({table}) IS NOT NULL
  AND NOT EXISTS (SELECT FROM tsindex.{catalog} WHERE name = {name} AND table_name = to_regclass({table}));

-- name: drop_if_over_table
SELECT tsindex.drop_{kind}(name) FROM tsindex.{catalog} WHERE name = {name} AND table_name = to_regclass({table});

-- name: if_installed
BEGIN IF to_regclass('tsindex.indexes') IS NOT NULL THEN EXECUTE {statement}; END IF; END;

-- name: uninstall_if_unused
BEGIN
    IF to_regclass('tsindex._watches') IS NOT NULL THEN
        IF NOT EXISTS (SELECT FROM tsindex._watches) THEN EXECUTE {statement}; END IF;
    END IF;
END;

-- name: is_installed
SELECT to_regclass('tsindex.indexes') IS NOT NULL;

-- name: existing
-- A table that has been dropped has no name. A mean that the user did not ask for is left out, and so is the default
-- keep of format 1, which the upgrade removes.
SELECT kind, n.nspname::text, c.relname::text, definition::text
FROM (SELECT 'index' AS kind, name, table_name, to_jsonb(i) AS definition FROM tsindex.indexes i
      UNION ALL
      SELECT 'model', name, table_name, to_jsonb(m) - ARRAY(SELECT 'aggregate' FROM tsindex._readable_models r
                                                            WHERE r.name = m.name AND r.aggregate IS NULL)
                 - ARRAY(SELECT 'keep' WHERE keep = '7 days' AND tsindex.format_version() = 1)
      FROM tsindex.models m) declared
LEFT JOIN pg_class c ON c.oid = table_name LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY kind, name;

-- name: columns
SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped;

-- name: key_texts
SELECT tsindex._key_texts(table_name, CAST(:series AS text[]),
                          ARRAY(SELECT json_array_elements_text(CAST(CAST(:keys AS text) AS json))))::text
FROM tsindex.models WHERE name = :name;

-- name: table_name
SELECT CAST(coalesce(to_regclass(quote_ident(:name)), to_regclass(:name)) AS text);
