-- Unfinished flows only. Their owners keep the history.
create table flows (
    key text collate "C" primary key,
    subject bigint not null,
    account bigint, -- which cannot close meanwhile
    due_at timestamptz not null, -- the next attempt, or the end of the lease
    deadline_at timestamptz,
    attempts bigint not null,
    unknown_sends bigint not null,
    leased boolean not null,
    dependency text collate "C" not null -- the flow's kind, and after a colon which outside system
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
create index flows_by_due_time on flows (dependency, due_at);
create index flows_by_deadline on flows (deadline_at) where deadline_at is not null;
create index flows_by_account on flows (account) where account is not null;

create function announce_new_flow() returns trigger language plpgsql as $$
begin
    if exists (select from added) then
        perform pg_notify('lastro_flows', '');
    end if;
    return null;
end $$;
create trigger announce after insert on flows
referencing new table as added for each statement execute function announce_new_flow();

create table cases (
    number bigint primary key,
    created_at timestamptz not null,
    resolved_at timestamptz,
    person bigint, -- the customer with whose data its evidence and notes are erased
    notes bigint not null,
    version bigint not null,
    kind text not null,
    subject text not null,
    status text not null,
    resolution text
);
create index cases_by_status on cases (status, number);
create index cases_by_subject on cases (subject, number);
create index cases_by_person on cases (person) where person is not null;
