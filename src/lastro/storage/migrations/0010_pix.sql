-- No personal data is in these tables: it is in sealed_values, under a data key for each row.

create table pix_settings (
    number bigint primary key,
    created_at timestamptz not null
);

-- Payments and returns, in both directions. One between two customers has a row for each.
create table pix_transfers (
    number bigint primary key,
    created_at timestamptz not null,
    accepted_at timestamptz not null,
    settled_at timestamptz,
    account bigint, -- null when a Pix came for an account that does not exist
    peer_account bigint, -- the other side, when it is at this bank
    amount bigint not null,
    fee bigint not null,
    returned bigint not null,
    in_return bigint not null,
    details bigint not null, -- the owner of the sealed parties
    original bigint,
    hold bigint,
    "transaction" bigint,
    decision bigint,
    challenge bigint,
    block bigint,
    open_case bigint,
    pix_key bigint,
    cob bigint,
    version bigint not null,
    accounting_date date,
    direction text not null,
    status text not null,
    end_to_end_id text collate "C" not null,
    original_end_to_end_id text,
    ispb text not null,
    txid text,
    reason text,
    exceeded_limit text,
    return_reason text,
    return_reference text,
    block_reason text
);
create unique index one_pix_per_id on pix_transfers (end_to_end_id, direction);
create index pix_by_account on pix_transfers (account, number);
create index pix_by_settlement on pix_transfers (settled_at) where settled_at is not null;
create index pix_in_flight on pix_transfers (status, number) where settled_at is null;
create index pix_returns on pix_transfers (original) where original is not null;

create table pix_messages (
    number bigint primary key,
    created_at timestamptz not null,
    direction text not null,
    type text not null,
    message_id text collate "C",
    answers text collate "C"
);
create index pix_messages_by_question on pix_messages (answers) where answers is not null;

create table pix_keys (
    number bigint primary key,
    created_at timestamptz not null,
    account bigint not null,
    customer bigint not null,
    version bigint not null,
    type text not null,
    status text not null,
    reason text
);
create index pix_keys_by_account on pix_keys (account, number);
create index pix_keys_by_customer on pix_keys (customer);

create table pix_key_lookups (
    digest bytea primary key, -- keyed
    pix_key bigint not null
);
create index pix_key_lookups_by_key on pix_key_lookups (pix_key);

create table pix_payer_lookups (
    details bigint primary key,
    digest bytea not null -- keyed
);

create table pix_claims (
    number bigint primary key,
    created_at timestamptz not null,
    resolve_by timestamptz,
    account bigint not null,
    pix_key bigint not null,
    version bigint not null,
    type text not null,
    role text not null,
    status text not null,
    dict_id text,
    answer text,
    reason text
);
create index pix_claims_by_account on pix_claims (account, number);
create index pix_claims_by_dict_id on pix_claims (dict_id);

create table pix_disputes (
    number bigint primary key,
    created_at timestamptz not null,
    decided_at timestamptz,
    account bigint not null,
    pix bigint not null,
    amount bigint not null,
    open_case bigint,
    refund bigint,
    version bigint not null,
    kind text not null,
    role text not null,
    status text not null,
    end_to_end_id text not null,
    dict_id text,
    reason text
);
create index pix_disputes_by_pix on pix_disputes (pix);
create index pix_disputes_by_account on pix_disputes (account, number);

create table pix_top_ups (
    number bigint primary key,
    created_at timestamptz not null,
    settled_at timestamptz not null,
    amount bigint not null,
    "transaction" bigint not null,
    reference text not null unique
);

create table pix_merchants (
    number bigint primary key,
    created_at timestamptz not null,
    account bigint not null,
    version bigint not null,
    digest text not null,
    scopes text not null,
    status text not null
);

create table pix_cobs (
    number bigint primary key,
    created_at timestamptz not null,
    account bigint not null,
    pix_key bigint not null,
    amount bigint not null,
    expires_in bigint not null,
    revision bigint not null,
    pix bigint, -- which is paying it, or has
    version bigint not null,
    amount_may_change boolean not null,
    txid text collate "C" not null,
    status text not null
);
create unique index one_cob_per_txid on pix_cobs (txid, account);
create index pix_cobs_by_account on pix_cobs (account, created_at);

create table pix_merchant_webhooks (
    pix_key bigint primary key,
    created_at timestamptz not null,
    account bigint not null
);
create index pix_merchant_webhooks_by_account on pix_merchant_webhooks (account);
