create table closings (
    number bigint primary key,
    created_at timestamptz not null,
    day date not null unique,
    head text not null, -- the day's last commit
    figures text not null -- JSON, kept as text so that the row equals its event byte for byte
);
