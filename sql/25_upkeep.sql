-- What a refresh does to a user's table before it reads it. tsindex/postgres/upkeep.py decides when.

CREATE OR REPLACE FUNCTION tsindex._keep_up(task text, source_id integer, member regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(tsindex._owner(), 'USAGE') THEN
        PERFORM tsindex._keep_up_as_owner(task, source_id, member);
    ELSIF task = 'drop stray triggers' THEN
        PERFORM tsindex._drop_stray_triggers(source_id);
    ELSIF task = 'add triggers' THEN
        PERFORM tsindex._add_triggers(source_id, 12);
    ELSIF task = 'add B-tree' THEN
        PERFORM tsindex._add_btree(source_id, member);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._keep_up IS 'Does one task of upkeep, for a worker with the rights of tsindex''s owner.';

CREATE OR REPLACE FUNCTION tsindex._keep_up_as_owner(task text, source_id integer, member regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A worker must not be able to lock any other table, or hold up writers for a long build.
    PERFORM tsindex._keep_up(task, id, member) FROM tsindex._sources
    WHERE id = source_id
      AND (member IS NULL OR member = ANY (tsindex._partition_tree(relation)) AND tsindex._is_quick_to_index(member));
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42501', format('only the owner of table %s can build its B-tree', member),
                              'refresh once as that role');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._keep_up_as_owner IS 'Lets a worker, which owns no table, follow a new partition.';
