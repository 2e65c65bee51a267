create table reconciliations (
    number bigint primary key,
    created_at timestamptz not null,
    matched bigint not null,
    discrepancies bigint not null,
    gap bigint not null,
    source text not null,
    period text not null
);
create index reconciliations_by_source on reconciliations (source, number);

-- So that a discrepancy opens one case, however many runs see it.
create table seen_discrepancies (
    key bytea primary key,
    reference bytea not null,
    case_number bigint not null unique
);
