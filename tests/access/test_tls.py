import ssl
from ipaddress import ip_address

import aiohttp
import pytest
import trustme

from lastro.values.errors import SetupError
from lastro.web.listeners import Listener
from tests.support.processes import lastro


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    return authority


async def is_served(server, authority, *, client_of=None, newest=ssl.TLSVersion.TLSv1_3):
    context = ssl.create_default_context()
    context.maximum_version = newest
    authority.configure_trust(context)
    if client_of:
        client_of.issue_cert("client.example").configure_cert(context)
    try:
        return (await server.send("GET", "/v1/accounts", ssl=context)).status == 200
    except aiohttp.ClientError:
        return False


async def test_tls_is_version_1_3_only(servers, authority, tmp_path):
    server = await servers.start("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    assert await is_served(server, authority)
    assert not await is_served(server, authority, newest=ssl.TLSVersion.TLSv1_2)


async def test_mutual_tls_admits_only_the_authoritys_clients(servers, authority, tmp_path):
    files = ("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    server = await servers.start(*files, "--tls-client-ca", tmp_path / "ca.pem")
    served = [await is_served(server, authority, client_of=issuer) for issuer in (authority, None, trustme.CA())]
    assert served == [True, False, False]
    authority.issue_cert("client.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    trust = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    assert (await lastro("demo", "--data", server.data, "--client-cert", tmp_path / "client.pem", env=trust)).code == 0


def test_beyond_loopback_needs_tls_or_a_declared_proxy(authority, tmp_path):
    everywhere, files = ip_address("0.0.0.0"), {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    Listener(everywhere, behind_proxy=True).require_safe()
    Listener(everywhere, **files).require_safe()
    for listener, message in [
        (Listener(everywhere), "without TLS"),
        (Listener(tls_client_ca=tmp_path / "ca.pem"), "needs both"),
        (Listener(**files, tls_client_ca=tmp_path / "key.pem"), "Cannot use the TLS files"),
        (Listener(**files | {"tls_key": tmp_path / "absent.pem"}), "Cannot use the TLS files"),
    ]:
        with pytest.raises(SetupError, match=message):
            listener.require_safe()
