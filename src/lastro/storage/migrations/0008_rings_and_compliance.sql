create table risk_rings (
    collector bigint primary key, -- an account's number, or the fingerprint of a payee at another bank
    latest_case bigint not null,
    members text not null
);

create table compliance_alerts (
    number bigint primary key,
    created_at timestamptz not null,
    first_operation_at timestamptz,
    decided_at timestamptz,
    filed_at timestamptz,
    customer bigint not null,
    account bigint not null,
    its_case bigint not null,
    through bigint not null, -- only later entries can raise this pattern again
    version bigint not null,
    due_on date, -- of the next duty: the analysis, then the report
    pattern text not null,
    status text not null
);
create index compliance_alerts_by_customer on compliance_alerts (customer, number);
create index compliance_alerts_by_status on compliance_alerts (status, number);

create table compliance_settings (
    number bigint primary key,
    created_at timestamptz not null,
    thresholds text not null
);

-- How far monitoring has read. It is no part of the log: losing it only repeats work.
create table compliance_progress (
    only_row boolean primary key default true check (only_row),
    position bigint not null
);
insert into compliance_progress (position) values (0);
