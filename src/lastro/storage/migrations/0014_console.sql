create table operators (
    number bigint primary key,
    created_at timestamptz not null,
    version bigint not null,
    role text not null,
    status text not null
);

-- The TOTP secret is in sealed_values, under the operator's data key.
create table operator_logins (
    operator bigint primary key,
    locked_until timestamptz,
    last_step bigint not null, -- of the last TOTP code accepted, so that none is accepted twice
    failures bigint not null,
    name text not null unique,
    password_hash text -- Argon2id
);

-- Sessions and one-time links.
create table console_tokens (
    operator bigint not null,
    version bigint not null, -- the operator's: any change to the operator ends the token
    expires_at timestamptz not null,
    seen_at timestamptz not null,
    digest text primary key,
    kind text not null
);

-- Actions that wait for a second operator. What they ask for is sealed.
create table proposals (
    number bigint primary key,
    created_at timestamptz not null,
    proposer bigint not null,
    decider bigint,
    version bigint not null,
    action text not null,
    subject text not null,
    status text not null,
    result text -- the id of what the action made, or the code of its refusal
);
create index proposals_unfinished on proposals (number) where status in ('pending', 'approved');

-- squawk-ignore require-concurrent-index-creation
create index cases_by_kind on cases (kind, number);
-- squawk-ignore require-concurrent-index-creation
create index deliveries_failed on deliveries (webhook, event) where status = 'failed';
