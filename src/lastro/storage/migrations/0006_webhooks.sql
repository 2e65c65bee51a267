create table webhooks (
    number bigint primary key,
    created_at timestamptz not null,
    since bigint not null, -- the position after which events go to it
    old_secret_until timestamptz,
    version bigint not null,
    event_types text, -- separated by spaces; null is all
    status text not null
);

create table deliveries (
    key text collate "C" primary key,
    webhook bigint not null,
    event bigint not null,
    updated_at timestamptz not null,
    event_type text not null,
    status text not null,
    attempts json not null
);
create index deliveries_by_webhook on deliveries (webhook, event);
create index deliveries_to_prune on deliveries (updated_at) where status = 'delivered';
