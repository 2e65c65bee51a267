-- The log, and what every context shares. Columns go from widest to narrowest, which saves padding.

create schema if not exists lastro;

create table migrations (
    version bigint primary key,
    needs bigint not null, -- code must know this version to run on the schema
    applied_at timestamptz not null default now()
);

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise exception '% on % is refused: the record is immutable', tg_op, tg_table_name
        using errcode = 'integrity_constraint_violation';
end $$;

create function make_immutable(target regclass) returns void language plpgsql as $$
begin
    execute format(
        'create trigger immutable before update or delete or truncate on %s
         for each statement execute function refuse_change()', target);
end $$;

create table identity (
    only_row boolean primary key default true check (only_row),
    mode text not null check (mode in ('sandbox', 'live'))
);
insert into identity (mode) values (current_setting('lastro.mode'));
select make_immutable('identity');

-- One row per commit that added to the log, under the last position that it took. The last row is the head.
create table commits (
    position bigint primary key,
    created_at timestamptz not null unique,
    encoding smallint not null,
    hash bytea not null
);
-- A random first hash tells this ledger's cursors and heads from any other's.
insert into commits values (0, '1970-01-01Z', 1, sha256(uuid_send(gen_random_uuid())));
select make_immutable('commits');

-- How far a sandbox's clock has been moved. Live data has no row.
create table clock (
    only_row boolean primary key default true check (only_row),
    ahead interval not null
);

-- Wakes the processes that listen on the channel named in the trigger.
create function announce() returns trigger language plpgsql as $$
begin
    perform pg_notify(tg_argv[0], '');
    return null;
end $$;
create trigger announce after insert on commits for each statement execute function announce('lastro_log');

-- What readers take for now. It is never before the head, even if the machine's clock steps back.
create function log_time() returns timestamptz language plpgsql stable as $$
begin
    return greatest(clock_timestamp() + coalesce((select ahead from clock), '0'), (select max(created_at) from commits));
end $$;

create table events (
    position bigint primary key,
    created_at timestamptz not null,
    subject bigint not null, -- the number of the resource
    account bigint, -- the account whose state this changes
    type text not null,
    data json not null, -- the resource's row after the change; never free text
    text_digest bytea
) partition by range (position);
create index events_by_subject on events (subject, position);
create index events_of_audit on events (position) where type = 'audit';
select make_immutable('events');

-- What people typed, under the position of its event or transaction. It can be erased: only its digest is chained.
create table texts (
    position bigint primary key,
    erased_by bigint, -- the event that erased it
    kind text not null,
    salt bytea not null,
    name text,
    description text,
    reference text,
    metadata json
);
create index texts_by_reference on texts (reference, kind, position) where reference is not null;
create index texts_by_metadata on texts using gin ((metadata::jsonb) jsonb_path_ops) where metadata is not null;

create table idempotency_keys (
    resource bigint, -- what the request made or changed, or what its refusal was about
    key bytea primary key, -- a keyed digest of the caller's scope and key
    fingerprint bytea not null,
    kind text, -- the prefix of the resource's id
    refusal text
);
select make_immutable('idempotency_keys');

create table followers (
    name text primary key,
    position bigint not null
);

create table alarms (
    finding text primary key,
    raised_at timestamptz not null default now()
);

-- Every partitioned table has one partition for each of these ranges.
create table partitions (
    first_position bigint primary key,
    last_position bigint not null
);

create function attach_partition(parent regclass, first_position bigint, last_position bigint)
returns void language plpgsql as $$
declare
    child text := format('%s_from_%s', parent, first_position);
    definition text;
begin
    -- Created apart and then attached, because CREATE TABLE ... PARTITION OF would lock out readers and writers.
    execute format('create table %I (like %s including constraints)', child, parent);
    -- Statement triggers are not inherited, and a partition can be named directly.
    for definition in select pg_get_triggerdef(oid) from pg_trigger where tgrelid = parent loop
        execute regexp_replace(definition, ' ON \S+ ', format(' ON %I ', child));
    end loop;
    execute format(
        'alter table %s attach partition %I for values from (%s) to (%s)',
        parent, child, first_position, last_position + 1);
end $$;
