create table api_keys (
    digest bytea primary key, -- SHA-256 of the secret, which is random and never stored
    created_at timestamptz not null default now(),
    client text not null, -- idempotency keys belong to the client, whichever of its API keys is used
    scopes text[] not null
);
