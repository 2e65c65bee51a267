"""`lastro verify`."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import uvloop
from rich.console import Console
from rich.progress import Progress

from lastro.app import BOOKS
from lastro.storage.books import verify
from lastro.storage.books.model import Finding
from lastro.storage.cluster import Cluster
from lastro.storage.folder import DataFolder, FolderInUse
from lastro.storage.log import Commit, commit_holding
from lastro.storage.shard import Shard, open_shard
from lastro.telemetry.logs import configure_logs
from lastro.values.errors import OutcomeUnknown, SetupError, Unavailable

_MOST_FINDINGS_SHOWN = 100


def run(data: Path, *, database_url: str | None, repair: bool, head: str | None) -> int:
    head = head and head.strip().lower()
    if head is not None and not re.fullmatch(r"[0-9]{1,18}:[0-9a-f]{64}", head):
        raise SetupError("--head takes POSITION:HASH, as an earlier check printed it.")
    configure_logs()
    try:
        return uvloop.run(_run(DataFolder(data), database_url, repair, head))
    except (Unavailable, OutcomeUnknown) as error:
        raise SetupError("The database stopped answering, so the check did not finish.") from error


async def _run(folder: DataFolder, database_url: str | None, repair: bool, earlier_head: str | None) -> int:
    async with _database(folder, database_url) as url, open_shard(url, None) as shard:
        head, findings = await _check(shard, earlier_head)
        # Mending one projection can show that another, computed from it, was wrong in the same way.
        for _ in BOOKS.projections:
            if repair and verify.can_repair(findings):
                await verify.repair(shard, BOOKS, findings)
                _show(findings, "Repaired: ")
                head, findings = await _check(shard, earlier_head)
    if not findings:
        print(f"The books are sound.\nHead: {head.label}")
        return 0
    _show(findings, "")
    if verify.can_repair(findings):
        print("The record is intact. Run again with --repair to rebuild these rows from it.")
    else:
        print("The record itself is damaged, so nothing is rebuilt from it. Compare it with a backup.")
    return 1


async def _check(shard: Shard, earlier_head: str | None) -> tuple[Commit, list[Finding]]:
    findings = []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Checking the books")
        async for step in verify.walk(shard, BOOKS):
            findings += step.findings
            progress.update(bar, completed=step.position, total=step.head.position)
    if earlier_head:
        async with shard.connection() as connection:
            commit = await commit_holding(connection, int(earlier_head.partition(":")[0]))
        if commit is None or commit.label != earlier_head:
            findings.append(
                Finding(f"The log does not contain the head {earlier_head}: it was rewritten or cut short.")
            )
    return step.head, findings


def _show(findings: list[Finding], prefix: str) -> None:
    for finding in sorted(findings, key=lambda finding: bool(finding.rebuild))[:_MOST_FINDINGS_SHOWN]:
        print(prefix + finding.message)
    if len(findings) > _MOST_FINDINGS_SHOWN:
        print(f"... and {len(findings) - _MOST_FINDINGS_SHOWN} more.")


@asynccontextmanager
async def _database(folder: DataFolder, database_url: str | None) -> AsyncIterator[str]:
    """The given database, the one that the folder's server uses, or its own cluster started for the occasion."""
    try:
        if not database_url and not folder.database_url.exists() and not folder.cluster.exists():
            raise SetupError(f"There is no ledger in {folder.path}. Name its folder with --data, or add --sandbox.")
    except PermissionError as error:
        raise SetupError(f"Cannot read {folder.path}: {error.strerror}.") from error
    async with AsyncExitStack() as stack:
        if not database_url and not folder.external_mark.exists():
            try:
                stack.enter_context(folder.locked())
                database_url = await stack.enter_async_context(Cluster(folder.cluster).running())
            except FolderInUse:
                if not folder.database_url.exists():
                    raise
        yield database_url or folder.database_url.read_text().strip()
