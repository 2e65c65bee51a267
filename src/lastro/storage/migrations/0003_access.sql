create table api_keys (
    number bigint primary key,
    created_at timestamptz not null,
    expires_at timestamptz,
    rate_limit bigint, -- requests per second
    version bigint not null,
    client text not null, -- idempotency keys belong to the client, whichever of its API keys is used
    digest text not null unique, -- SHA-256 of the secret, which is random and never stored
    scopes text not null,
    status text not null
);

-- Wrapped by the master key, which is never in the database.
create table root_keys (
    version bigint primary key, -- 0 keys the digests; the others wrap data keys
    created_at timestamptz not null,
    wrapped text not null,
    master text not null -- where the master key was kept when it wrapped this one
);

create table data_keys (
    owner bigint primary key,
    root_version bigint not null references root_keys,
    wrapped bytea not null
);
create index data_keys_by_root on data_keys (root_version);

create table sealed_values (
    name text collate "C" primary key, -- owner/field, to which the ciphertext is bound
    owner bigint not null,
    ciphertext bytea not null
);
create index sealed_values_by_owner on sealed_values (owner);

create table flags (
    number bigint primary key,
    created_at timestamptz not null,
    percentage bigint not null check (percentage between 0 and 100),
    version bigint not null,
    enabled boolean not null,
    name text not null unique
);
