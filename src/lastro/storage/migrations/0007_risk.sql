-- Devices and counterparties appear only as fingerprints: keyed digests, cut to a negative bigint.

create table risk_decisions (
    number bigint primary key,
    created_at timestamptz not null,
    account bigint not null,
    customer bigint not null,
    destination bigint not null,
    amount bigint not null,
    owner_number bigint not null,
    counterparty bigint,
    device bigint,
    hold bigint, -- through which the spend counts against limits. Without one, an approved spend counts whole
    challenge bigint,
    opened_case bigint,
    rules bigint, -- null is the built-in rule set
    model bigint,
    travel_km double precision,
    travel_seconds double precision,
    probability double precision,
    score double precision not null,
    approved boolean not null, -- allowed, or challenged and passed
    to_company boolean not null,
    new_destination boolean not null,
    new_device boolean not null,
    registered_device boolean not null,
    degraded boolean not null,
    rail text not null,
    owner text not null,
    outcome text not null,
    reason text,
    exceeded_limit text,
    listed text,
    signals text not null,
    shadow text
);
create index risk_decisions_by_account on risk_decisions (account, created_at);
create index risk_decisions_by_counterparty on risk_decisions (counterparty, created_at);
create index risk_decisions_by_owner on risk_decisions (owner_number);

-- The counterparties that an account has paid, and the devices that it has used or registered.
create table risk_acquaintances (
    link bigint primary key,
    account bigint not null,
    device bigint,
    registration bigint
);
create index risk_acquaintances_by_account on risk_acquaintances (account);

-- Where an account last spent, or where a challenged spend was tried.
create table risk_places (
    owner bigint primary key, -- the account, or the challenge
    seen_at timestamptz not null,
    ciphertext bytea not null
);

-- An account's last day of spending, for limits and windows. It is rewritten with each of its decisions.
create table risk_counters (
    account bigint primary key,
    recent bytea not null
) with (fillfactor = 50);

create table risk_profiles (
    account bigint primary key,
    seen_at timestamptz not null,
    spends bytea not null
) with (fillfactor = 70);

create table risk_devices (
    number bigint primary key,
    created_at timestamptz not null,
    customer bigint not null,
    account bigint not null,
    version bigint not null,
    status text not null
);
create index risk_devices_by_customer on risk_devices (customer, number);

create table risk_authenticators (
    number bigint primary key,
    created_at timestamptz not null,
    locked_until timestamptz,
    customer bigint not null,
    last_step bigint not null,
    failures bigint not null,
    version bigint not null,
    status text not null
);
create index risk_authenticators_by_customer on risk_authenticators (customer, number);

create table risk_limits (
    number bigint primary key,
    next_at timestamptz,
    account bigint not null,
    value bigint, -- null is the bank's default
    next_value bigint,
    version bigint not null,
    name text not null
);
create unique index risk_limits_by_account on risk_limits (account, name);

create table challenges (
    number bigint primary key,
    created_at timestamptz not null,
    expires_at timestamptz not null,
    ended_at timestamptz,
    customer bigint not null,
    account bigint not null,
    decision bigint not null,
    hold bigint not null,
    amount bigint not null,
    tries_left bigint not null,
    version bigint not null,
    owner text not null,
    status text not null,
    method text
);
create index challenges_by_customer on challenges (customer, number);
create index challenges_by_status on challenges (status, number);

create table risk_list_entries (
    number bigint primary key,
    created_at timestamptz not null,
    subject bigint, -- an account's number or a fingerprint; null once removed
    list text not null,
    type text not null
);
create unique index risk_list_entries_by_subject on risk_list_entries (subject);

create table risk_rule_sets (
    number bigint primary key,
    created_at timestamptz not null,
    percentage bigint not null,
    version bigint not null,
    mode text not null,
    sha256 text not null
);

create table risk_models (
    number bigint primary key,
    created_at timestamptz not null,
    percentage bigint not null,
    version bigint not null,
    mode text not null,
    sha256 text not null
);

-- What a rule set or a model says.
create table risk_definitions (
    number bigint primary key,
    body text not null
);
select make_immutable('risk_definitions');

create table risk_labels (
    number bigint primary key,
    created_at timestamptz not null,
    labelled_at timestamptz not null,
    decision bigint not null unique,
    version bigint not null,
    fraud boolean not null
);

create table payments (
    number bigint primary key,
    created_at timestamptz not null,
    source bigint not null,
    destination bigint not null,
    amount bigint not null,
    fee bigint not null,
    fee_destination bigint,
    decision bigint not null,
    hold bigint,
    challenge bigint,
    transaction bigint,
    version bigint not null,
    score double precision not null,
    status text not null,
    reason text,
    exceeded_limit text,
    outcome text not null,
    signals text not null
);
create index payments_by_source on payments (source, number);
create index payments_by_destination on payments (destination, number);
