-- Card numbers live apart, so that a role can be granted the rest of the bank without them.
create schema card_vault;

create table card_vault.card_numbers (
    card bigint primary key,
    digest bytea not null unique, -- keyed
    ciphertext bytea -- until the card is cancelled
);

create table card_programs (
    number bigint primary key,
    version bigint not null,
    validity_months bigint not null,
    deadline_ms bigint not null,
    hold_days bigint not null,
    travel_hold_days bigint not null,
    trusts_upstream_checks boolean not null,
    scheme text not null,
    bin text,
    network_name text
);

create table cards (
    number bigint primary key,
    created_at timestamptz not null,
    account bigint not null,
    customer bigint not null,
    replaces bigint,
    replaced_by bigint,
    purchase_limit bigint,
    daily_limit bigint,
    wrong_pins bigint not null,
    version bigint not null,
    online boolean not null,
    abroad boolean not null,
    form text not null,
    status text not null,
    cancelled_as text,
    last4 text not null,
    expiry text not null,
    blocked_categories text not null, -- separated by spaces
    allowed_categories text
);
create index cards_by_account on cards (account, number);
create index cards_by_customer on cards (customer);

create table card_authorizations (
    number bigint primary key,
    created_at timestamptz not null,
    expires_at timestamptz,
    cleared_at timestamptz,
    card bigint not null,
    account bigint not null,
    hold bigint,
    requested bigint not null,
    authorized bigint not null,
    ceiling bigint,
    posted_online bigint not null check (posted_online >= 0),
    listed bigint not null check (listed >= 0),
    refunded bigint not null,
    refund_of bigint,
    disputed bigint not null,
    spent_earlier bigint not null,
    merchant_amount bigint not null,
    version bigint not null,
    day date not null,
    single_message boolean not null,
    kind text not null,
    origin text not null,
    status text not null,
    reason text,
    merchant_currency text not null,
    category text,
    country text
);
create index card_authorizations_by_card on card_authorizations (card, day);
create index card_authorizations_pending on card_authorizations (expires_at) where status = 'pending';
create index card_authorizations_unlisted on card_authorizations (number) where posted_online > listed;

-- What the network has said, and what it was told. No card number, security code, track or PIN block is here.
create table card_messages (
    key text collate "C" primary key,
    created_at timestamptz not null,
    card bigint not null,
    belongs_to bigint, -- an authorisation
    amount bigint not null,
    approved bigint not null,
    standing bigint not null,
    balance bigint,
    incremental boolean not null,
    awaiting boolean not null,
    type text not null,
    kind text not null,
    reason text not null,
    trace text collate "C",
    sent_at text,
    acquirer text,
    terminal text,
    rrn text collate "C",
    network_id text collate "C",
    original_type text,
    original_trace text,
    original_sent_at text,
    original_acquirer text
);
create index card_messages_by_trace on card_messages (trace, card);
create index card_messages_by_rrn on card_messages (rrn, card) where rrn is not null;
create index card_messages_by_network_id on card_messages (network_id, card) where network_id is not null;
create index card_messages_awaiting on card_messages (card) where awaiting;

create table card_clearing_files (
    number bigint primary key,
    created_at timestamptz not null,
    records bigint not null,
    stated_total bigint,
    posted_total bigint,
    reconciliation bigint,
    discrepancies bigint,
    gap bigint,
    version bigint not null,
    date date not null,
    reference text not null unique,
    status text not null
);

create table card_clearings (
    number bigint primary key,
    created_at timestamptz not null,
    file bigint not null,
    line bigint not null,
    card bigint,
    belongs_to bigint,
    transaction bigint,
    amount bigint not null, -- positive when the bank owes the network more
    covered bigint not null, -- the part that a message had already posted
    record_id text collate "C" not null,
    type text not null,
    flag text,
    unique (file, line)
);
create unique index card_clearings_once on card_clearings (record_id) where flag is distinct from 'duplicate';
create index card_clearings_by_card on card_clearings (card) where card is not null;
create index card_clearings_by_authorization on card_clearings (belongs_to) where belongs_to is not null;

create table card_disputes (
    number bigint primary key,
    created_at timestamptz not null,
    decided_at timestamptz,
    belongs_to bigint not null,
    account bigint not null,
    amount bigint not null,
    version bigint not null,
    reason text not null,
    status text not null
);
create index card_disputes_by_authorization on card_disputes (belongs_to, number);
create index card_disputes_by_account on card_disputes (account, number);
