"""`lastro bench`."""

import sys
import tempfile
from pathlib import Path

import msgspec
import uvloop
from platformdirs import user_cache_path
from rich.console import Console
from rich.table import Column, Table

from lastro.bench.trials import Report, run_benchmark


def run(*, accounts: int, entries: int, seconds: int, as_json: bool) -> int:
    # Not under /tmp, which is often memory, where fsync costs nothing.
    with tempfile.TemporaryDirectory(dir=user_cache_path("lastro", ensure_exists=True)) as scratch:
        report = uvloop.run(run_benchmark(Path(scratch), accounts=accounts, entries=entries, seconds=seconds, say=_say))
    if as_json:
        print(msgspec.json.encode(report).decode())
    else:
        _show(report)
    return 0


def _say(step: str) -> None:
    print(f"{step} ...", file=sys.stderr)


def _show(report: Report) -> None:
    figures = ("Connections", "Per second", "Ratio", "Median ms", "p99 ms")
    table = Table("Through HTTP", *(Column(name, justify="right") for name in figures))
    for trial in report.trials:
        ratio = f"{trial.ratio:.2f}x {trial.baseline}"
        latencies = f"{trial.median_ms:.1f}", f"{trial.p99_ms:.1f}"
        table.add_row(trial.name, str(trial.connections), f"{trial.per_second:,}", ratio, *latencies)
    Console().print(table)
    print(f"Baseline: {report.baseline['spread']:,}/s spread, {report.baseline['hot']:,}/s hot.")
    print(f"Started from {report.accounts:,} accounts and {report.entries_before:,} entries.")
    print(f"{report.bytes_per_transfer} bytes on disk per transfer; the server peaked at {report.peak_memory_mb} MB.")
    print(f"All {report.transfers_verified:,} acknowledged transfers are stored, and the books verify.")
