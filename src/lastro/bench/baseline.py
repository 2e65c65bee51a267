"""The yardstick: the textbook ledger, with one database transaction per transfer, driven by pgbench with no HTTP."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import asyncpg

from lastro.storage.cluster import Cluster
from lastro.storage.programs import find_programs
from lastro.values.errors import SetupError

_ACCOUNTS = 100_000
_CLIENT_COUNTS = (4, 16, 64)
# PostgreSQL's own defaults suit many small commits better than the choices made for Lastro's one writer.
_SETTINGS = {"wal_init_zero": "on", "wal_writer_delay": "200ms"}

_SCHEMA = f"""
    create table wallet (id bigint primary key, funds bigint not null check (funds >= 0), moves bigint not null)
        with (fillfactor = 70);
    create table journal (
        id bigserial primary key, request text collate "C" not null unique, made_at timestamptz not null default now());
    create table journal_line (
        wallet bigint, move bigint, journal bigint not null, change bigint not null, funds_after bigint not null,
        primary key (wallet, move));
    create function require_zero_sum() returns trigger language plpgsql as $$
    begin
        perform from new_lines group by journal having sum(change) <> 0;
        if found then raise exception 'the lines do not sum to zero'; end if;
        return null;
    end $$;
    create trigger zero_sum after insert on journal_line referencing new table as new_lines
        for each statement execute function require_zero_sum();
    insert into wallet select generate_series(1, {_ACCOUNTS}), 1000000000, 0;
"""

_TRANSFER = f"""
\\set payer random(1, {_ACCOUNTS // 2})
\\set payee random(:lowest_payee, {_ACCOUNTS})
begin;
select funds from wallet where id in (:payer, :payee) order by id for update;
insert into journal (request) values (gen_random_uuid()::text);
with changed as (
    update wallet set funds = funds + case when id = :payer then -100 else 100 end, moves = moves + 1
    where id in (:payer, :payee) returning id, moves, funds)
insert into journal_line
select id, moves, currval('journal_id_seq'), case when id = :payer then -100 else 100 end, funds from changed;
commit;
"""


class Baseline(NamedTuple):
    """Transfers per second, between random accounts and all to one."""

    spread: float
    hot: float


async def measure_baseline(scratch: Path, *, seconds: int) -> Baseline:
    async with Cluster(scratch / "baseline", _SETTINGS).running() as url:
        connection = await asyncpg.connect(url)
        await connection.execute(_SCHEMA)
        await connection.execute("vacuum analyze")
        await connection.close()
        return Baseline(_best_rate(url, _ACCOUNTS // 2 + 1, seconds), _best_rate(url, _ACCOUNTS, seconds))


def _best_rate(url: str, lowest_payee: int, seconds: int) -> float:
    pgbench = find_programs() / "pgbench"
    if not pgbench.exists():
        raise SetupError(f"The benchmark needs {pgbench}. Some systems package it as postgresql-contrib.")
    options = ["--no-vacuum", "--protocol=prepared", "--file=-", f"--define=lowest_payee={lowest_payee}"]
    rates = []
    for clients in _CLIENT_COUNTS:
        command = [str(pgbench), *options, f"--client={clients}", f"--time={seconds}", url]
        report = subprocess.run(command, input=_TRANSFER, capture_output=True, text=True)
        rate = re.search(r"^tps = ([\d.]+)", report.stdout, re.MULTILINE)
        if report.returncode or not rate:
            raise SetupError(f"pgbench failed: {report.stderr}")
        rates.append(float(rate[1]))
    return max(rates)
