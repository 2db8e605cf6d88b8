-- What tells this copy of the database from any other. A restart and a crash change none of it.
-- Whatever the role or the host doesn't allow is left out.
CREATE FUNCTION prism_fingerprint() RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    probe text[];
    answer text;
    fingerprint jsonb := '{}';
BEGIN
    FOREACH probe SLICE 1 IN ARRAY ARRAY[
        -- An operator changes this to declare a restore.
        ['id', 'id FROM store_identity'],
        -- Loading a dump makes the tables and their rows anew.
        ['table', 'tableoid FROM store_identity'],
        ['rows', 'xmin FROM prism_migrations WHERE version = 1'],
        ['database', 'oid FROM pg_database WHERE datname = current_database()'],
        ['server', 'system_identifier FROM pg_control_system()'],
        -- A promotion or a recovery from an archive. pg_control_checkpoint() learns of it late.
        ['timeline', 'left(pg_walfile_name(pg_current_wal_lsn()), 8)'],
        -- A base backup that was simply started keeps its timeline.
        ['backup', 'extract(epoch FROM (pg_stat_file(''backup_label.old'', true)).modification)']
    ] LOOP
        BEGIN
            EXECUTE 'SELECT ' || probe[2] INTO answer;
            fingerprint := fingerprint || jsonb_build_object(probe[1], answer);
        EXCEPTION WHEN insufficient_privilege OR undefined_function OR feature_not_supported
                       OR object_not_in_prerequisite_state THEN
            NULL;
        END;
    END LOOP;
    RETURN fingerprint;
END
$$;

ALTER TABLE store_identity
    -- The `store` of messages: 12 hex digits of time in milliseconds, and 4 of the id.
    ADD name text NOT NULL DEFAULT '0000000000000000',
    -- Of the database in which it took that name.
    ADD fingerprint jsonb NOT NULL DEFAULT '{}';

-- One that is in use has sent messages with no `store`, which consumers read as all zeros.
UPDATE store_identity
SET name = lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0') || left(id::text, 4)
WHERE NOT EXISTS (SELECT FROM networks);
UPDATE store_identity SET fingerprint = prism_fingerprint();

-- The stream sends every block from this one on in the name of the present store.
ALTER TABLE stream_cursors ADD store_from bigint NOT NULL DEFAULT 0;
UPDATE stream_cursors SET store_from = first_block;
