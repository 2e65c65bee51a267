create table providers (
    number bigint primary key,
    created_at timestamptz not null,
    priority bigint not null,
    timeout_ms bigint not null,
    hold_seconds bigint not null,
    min_amount bigint not null,
    max_amount bigint not null,
    version bigint not null,
    enabled boolean not null,
    name text not null unique,
    kind text not null,
    base_url text,
    currencies text not null, -- separated by spaces, like the next three
    methods text not null,
    reroute_codes text not null,
    stop_codes text not null
);

create table charges (
    number bigint primary key,
    created_at timestamptz not null,
    destination bigint not null,
    amount bigint not null,
    fee bigint not null,
    fee_destination bigint,
    purchase text collate "C" not null unique, -- a keyed digest of the reference
    page text collate "C" not null,
    currency text not null,
    status text not null,
    round bigint not null,
    terms_since bigint not null,
    version bigint not null,
    attempts text not null,
    routes text not null,
    failure text,
    paid_by text,
    paid_at timestamptz,
    transaction bigint,
    hold bigint,
    held_until timestamptz,
    refunded bigint not null,
    refunding bigint not null,
    disputed bigint not null
);
create index charges_by_destination on charges (destination, number);
create index charges_unpaid on charges (status, number) where status <> 'succeeded';

create table charge_attempts (
    key text collate "C" primary key, -- the reference that the provider knows it by
    charge bigint not null,
    ordinal bigint not null,
    round bigint not null,
    created_at timestamptz not null,
    wanted_until timestamptz not null,
    sent_at timestamptz,
    amount bigint not null,
    currency text not null,
    provider text not null,
    outcome text not null,
    reason text,
    never_retry boolean not null,
    handle text,
    provider_id text collate "C",
    paid_at timestamptz,
    disputed bigint not null,
    owed bigint not null,
    is_credited boolean not null,
    visits bigint not null,
    open_case bigint,
    unique (charge, ordinal)
);
create unique index one_live_attempt on charge_attempts (charge)
where outcome in ('unknown', 'pending', 'requires_action');
create index charge_attempts_by_provider_id on charge_attempts (provider_id) where provider_id is not null;
create index charge_attempts_paid on charge_attempts (provider, created_at) where outcome = 'succeeded';

-- The idempotency keys that found their purchase already under way, and so were answered 200.
create table charge_joins (
    key bytea primary key,
    charge bigint not null
);

create table refunds (
    number bigint primary key,
    created_at timestamptz not null,
    charge bigint not null,
    source bigint not null,
    amount bigint not null,
    hold bigint not null,
    key text collate "C" not null unique,
    attempt text not null,
    provider text not null,
    payment_id text not null,
    request text not null,
    status text not null,
    version bigint not null,
    provider_id text,
    reason text,
    open_case bigint
);
create index refunds_by_charge on refunds (charge, number);
create index refunds_by_provider_id on refunds (provider_id) where provider_id is not null;

create table settlement_lines (
    key text collate "C" primary key, -- the provider's name, the line's type and the provider's id for it
    amount bigint not null,
    fee bigint not null,
    transaction bigint
);
