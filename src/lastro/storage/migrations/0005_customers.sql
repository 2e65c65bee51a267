-- No personal data is in these tables: it is in sealed_values, under each customer's data key.

create table customers (
    number bigint primary key,
    created_at timestamptz not null,
    ended_at timestamptz,
    erasure_requested_at timestamptz,
    erased_at timestamptz,
    account bigint not null,
    details_version bigint not null,
    version bigint not null,
    retain_until date,
    kind text not null,
    status text not null,
    resume_status text, -- what the account was before a review blocked it
    retention_basis text
);
create index customers_by_status on customers (status, number);

create table tax_id_lookups (
    customer bigint primary key,
    live boolean not null,
    digest bytea not null -- keyed
);
create index tax_id_lookups_by_digest on tax_id_lookups (digest);
create unique index one_live_customer_per_tax_id on tax_id_lookups (digest) where live;

create table kyc_checks (
    number bigint primary key,
    created_at timestamptz not null,
    decided_at timestamptz,
    customer bigint not null,
    open_case bigint,
    version bigint not null,
    kind text not null,
    status text not null
);
create index kyc_checks_by_customer on kyc_checks (customer, number);

create table kyc_providers (
    number bigint primary key,
    created_at timestamptz not null,
    timeout_seconds bigint not null,
    version bigint not null,
    kind text not null,
    url text not null,
    status text not null
);

create table sanctions_lists (
    number bigint primary key,
    created_at timestamptz not null,
    entries bigint not null,
    new_entries bigint not null,
    rescreened_through bigint not null, -- a customer's number
    version bigint not null,
    current boolean not null, -- until another import of the same name
    name text not null,
    status text not null
);
