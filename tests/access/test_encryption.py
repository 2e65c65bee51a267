import asyncio
import shutil
import stat
import sys
from pathlib import Path

import aiohttp
import pytest

from lastro.access.keyring import Keyring
from lastro.access.master_keys import KeyFile
from lastro.access.rotation import wrap_roots_anew
from lastro.customers.model import CUSTOMER
from lastro.storage.connections import connect
from lastro.web.listeners import Listener
from tests.support.api import eventually
from tests.support.processes import lastro

VAULT = shutil.which("vault") or shutil.which("vault", path=Path(sys.prefix, "vault", "bin"))


async def name_of(server, customer):
    return (await server.get(f"/v1/customers/{customer['id']}")).body.get("name")


async def test_a_ciphertext_is_bound_to_its_row_and_field(bank):
    ana, bia = (await bank.apply(email="a@example.com")).body, (await bank.apply("Bia")).body
    move = (
        "update sealed_values set ciphertext = (select ciphertext from sealed_values where name = $1) where name = $2"
    )
    names = [
        f"{CUSTOMER.parse(customer['id'])}/{field}/{1:015}"
        for customer, field in [(ana, "email"), (ana, "name"), (bia, "name")]
    ]
    await bank.database.execute(move, names[1], names[2])
    await bank.database.execute(move, names[0], names[1])
    for customer in (ana, bia):
        assert (await bank.get(f"/v1/customers/{customer['id']}")).status == 500


async def test_a_wrong_or_missing_master_key_stops_the_start(servers):
    server = await servers.start()
    ana, key = await server.customer(), server.data / "master.key"
    await server.stop()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    right = key.read_text()
    for content, message in [
        ("ab" * 32, "not the one that encrypted"),
        ("hello", "not a master key"),
        (None, "Cannot read"),
    ]:
        key.write_text(content) if content else key.unlink()
        finished = await lastro("serve", "--sandbox", "--data", server.data, "--port", "0")
        assert (finished.code, message in finished.output, "Traceback" in finished.output) == (2, True, False)
    assert (key.exists(), (await lastro("verify", "--data", server.data)).code) == (False, 0)
    key.write_text(right)
    assert await name_of(await servers.start(data=server.data), ana) == "Ana Souza"


async def test_keys_rotate_while_two_servers_run(servers):
    first = await servers.start()
    second = await servers.start("--database-url", first.database_url)
    ana, key = await first.customer(), first.data / "master.key"
    old_master = key.read_text()
    rotating = asyncio.ensure_future(lastro("keys", "rotate", "--data", first.data))
    database = await connect(first.database_url)
    customers = [ana]

    async def only_the_new_root_is_left():
        customers.append((await second.apply()).ok())
        assert await name_of(first, customers[-1]) == await name_of(second, ana) == "Ana Souza"
        if rotating.done() and await database.fetchval("select min(root_version) = 2 from data_keys"):
            await first.post("/sandbox/clock", {"advance_seconds": 60})
        return await database.fetchval("select array_agg(version order by version) from root_keys") == [0, 2]

    await eventually(only_the_new_root_is_left, seconds=60)
    await database.close()
    assert rotating.result().code == 0
    assert len(await first.all("/v1/audit-log", action="rotate_keys")) == 1
    await first.post("/v1/accounts", {"name": "A"}, key="k")
    await second.stop()
    await first.stop()
    key.write_text(key.read_text().replace(old_master, ""))
    again = await servers.start(data=first.data)
    assert {await name_of(again, customer) for customer in customers} == {"Ana Souza"}
    assert (await again.post("/v1/accounts", {"name": "A"}, key="k")).replayed


@pytest.fixture
async def vault(tmp_path):
    if not VAULT:
        pytest.skip("Vault is not installed")
    url, token = Listener().on_free_port().url, "test-token"
    options = [
        "-dev",
        "-dev-no-store-token",
        f"-dev-root-token-id={token}",
        f"-dev-listen-address={url.partition('//')[2]}",
    ]
    with (tmp_path / "vault.log").open("w") as output:
        process = await asyncio.create_subprocess_exec(VAULT, "server", *options, stdout=output, stderr=output)
    try:
        async with aiohttp.ClientSession(headers={"X-Vault-Token": token}) as session:

            async def mounted():
                try:
                    return (await session.post(f"{url}/v1/sys/mounts/transit", json={"type": "transit"})).ok
                except aiohttp.ClientError:
                    return False

            await eventually(mounted)
            for name in ("lastro", "other"):
                assert (await session.post(f"{url}/v1/transit/keys/{name}", json={})).ok
            yield f"{url}/v1/transit/keys", {"VAULT_TOKEN": token}, session
    finally:
        process.terminate()
        await process.wait()


async def test_the_master_key_moves_to_vault_and_rotates_there(servers, vault):
    keys, token, session = vault
    server = await servers.start()
    ana, data = await server.customer(), ("--data", server.data)
    moved = await lastro("keys", "move", *data, "--to", f"{keys}/lastro", env=token)
    assert moved.code == 0, moved.output
    (server.data / "master.key").unlink()
    assert await name_of(server, ana) == "Ana Souza"
    await server.stop()

    for name, env in [("other", token), ("lastro", {"VAULT_TOKEN": "wrong"})]:
        refused = await lastro("serve", "--sandbox", *data, "--port", "0", "--master-key", f"{keys}/{name}", env=env)
        assert (refused.code, "Vault refused" in refused.output) == (2, True), refused.output
    in_vault = ("--master-key", f"{keys}/lastro")
    rotated = await lastro("keys", "rotate", *data, *in_vault, env=token)
    assert rotated.code == 0, rotated.output
    assert (await session.post(f"{keys}/lastro/config", json={"min_decryption_version": 2})).ok
    assert await name_of(await servers.start(*in_vault, data=server.data, env=token), ana) == "Ana Souza"
    assert not (server.data / "master.key").exists()


async def test_rotations_at_once_and_through_a_link_lose_no_master_key(bank, tmp_path):
    real, link = tmp_path / "volume.key", bank.folder.master_key
    shutil.move(link, real)
    link.symlink_to(real)
    master = KeyFile(link)
    await asyncio.gather(*(wrap_roots_anew(bank.shard, master, master, renew=True, add_root=True) for _ in range(3)))
    assert (link.is_symlink(), len(real.read_text().split())) == (True, 4)
    assert (await Keyring.open(bank.shard, KeyFile(real))).digest("a", "b") == bank.inside.get(Keyring).digest("a", "b")
