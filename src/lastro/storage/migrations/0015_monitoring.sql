alter table flows
    add column first_due_at timestamptz, -- what its age counts from
    add column unknown_since timestamptz,
    add column traceparent text; -- the W3C trace context of what started it

-- What each process last said of itself. Unlogged: every row is written again within seconds, and a report must never
-- wait for a standby.
create unlogged table process_reports (
    process text primary key,
    reported_at timestamptz not null,
    stopped boolean not null,
    readings bytea not null
);
