-- The record: transactions and entries. Each entry takes one log position; a transaction has its first entry's.

create table transactions (
    position bigint primary key,
    created_at timestamptz not null,
    reverses bigint,
    hold bigint,
    value_date date not null,
    size smallint not null check (size >= 2), -- how many entries
    type text not null,
    owner text, -- the id of the resource, in another context, that alone may reverse it
    text_digest bytea
) partition by range (position);
create index transactions_by_reversed on transactions (reverses) where reverses is not null;
create index transactions_by_hold on transactions (hold) where hold is not null;
select make_immutable('transactions');

create table entries (
    position bigint primary key,
    account bigint not null,
    amount bigint not null check (amount <> 0),
    balance_after bigint not null,
    line smallint not null, -- from 0, so the entry's transaction is at position - line
    currency text collate "C" not null
) partition by range (position);
-- Queries ask for "position + 0", an order that only this index gives. Given plain "position", the planner walks the
-- primary key instead whenever a few accounts have most entries, and reads all of theirs to find anyone else's.
create index entries_by_account on entries (account, (position + 0));
select make_immutable('entries');

create function refuse_unbalanced() returns trigger language plpgsql as $$
begin
    if exists (select from added group by position - line, currency having sum(amount) <> 0) then
        raise exception 'a transaction must sum to zero in each currency' using errcode = 'check_violation';
    end if;
    return null;
end $$;
create trigger balanced after insert on entries
referencing new table as added for each statement execute function refuse_unbalanced();

-- The rest are projections: `lastro verify --repair` rebuilds them from the log.

create table accounts (
    number bigint primary key,
    created_at timestamptz not null,
    overdraft_limit bigint not null check (overdraft_limit >= 0),
    version bigint not null,
    kind text not null,
    currency text not null,
    status text not null,
    owner text -- the id of the resource, in another context, through which its status changes
);
-- squawk-ignore require-concurrent-index-creation
create unique index texts_account_reference on texts (reference) where kind = 'acc' and reference is not null;

-- Balances as of the position of the follower named books. Later entries carry their own.
create table balances (
    account bigint primary key,
    posted bigint not null
) with (fillfactor = 70);

create table holds (
    number bigint primary key,
    created_at timestamptz not null,
    expires_at timestamptz,
    ended_at timestamptz,
    source bigint not null,
    destination bigint not null,
    amount bigint not null,
    fee bigint not null, -- the part of the amount that goes to fee_destination, with the first capture
    fee_destination bigint,
    captured bigint not null check (captured between 0 and amount),
    version bigint not null,
    currency text not null,
    status text not null,
    owner text -- the id of the resource, in another context, that alone may capture or release it
);
create index holds_by_source on holds (source, number);
create index holds_by_destination on holds (destination, number);
create index holds_by_end on holds (source, ended_at) where ended_at is not null;
create index holds_open_by_source on holds (source, expires_at) where status = 'open';
create index holds_open_by_expiry on holds (expires_at) where status = 'open';

create table blocks (
    number bigint primary key,
    created_at timestamptz not null,
    ended_at timestamptz,
    account bigint not null,
    amount bigint not null,
    version bigint not null,
    status text not null,
    owner text -- the id of the resource, in another context, that alone may release it
);
create index blocks_by_account on blocks (account, number);

-- The sums of an account's open holds and active blocks.
create table reserves (
    account bigint primary key,
    held bigint not null,
    blocked bigint not null
);

-- How much of a transaction's first entry has been reversed.
create table reversed_totals (
    transaction bigint primary key,
    amount bigint not null
);
