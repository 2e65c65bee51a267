"""The simulator's XML. It writes canonical form directly, so its signatures owe nothing to a canonicaliser."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from lxml import etree

SPI = "00038166"
PARTICIPANT = "31415926"
OTHER_BANK = "27182818"

Tree = Mapping[str, Any]

_DSIG = "http://www.w3.org/2000/09/xmldsig#"
_EXCLUSIVE = "http://www.w3.org/2001/10/xml-exc-c14n#"
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"} | dict.fromkeys([*range(32), 0xFFFE, 0xFFFF], " ")


class Money(int):
    """Centavos, written with their currency."""


def reais(centavos: int) -> str:
    return f"{Decimal(centavos).scaleb(-2):f}"


def centavos(text: str) -> int:
    return int(Decimal(text).scaleb(2))


def iso(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def seconds_of(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def render(tree: Tree) -> str:
    """A name may be a path, a list repeats its element, and None leaves it out."""
    parts = []
    for path, values in tree.items():
        name, _, rest = path.partition("/")
        for value in values if isinstance(values, list) else () if values is None else (values,):
            if rest or isinstance(value, dict):
                parts.append(f"<{name}>{render({rest: value} if rest else value)}</{name}>")
            elif isinstance(value, Money):
                parts.append(f'<{name} Ccy="BRL">{reais(value)}</{name}>')
            else:
                parts.append(f"<{name}>{str(value).translate(_ESCAPES)}</{name}>")
    return "".join(parts)


def tree_of(element: etree._Element) -> Any:
    return {str(one.tag).rpartition("}")[2]: tree_of(one) for one in element} if len(element) else element.text or ""


def at(tree: Any, path: str) -> Any:
    for name in path.split("/"):
        tree = tree[name]
    return tree


def _sha256(data: bytes) -> str:
    return b64encode(hashlib.sha256(data).digest()).decode()


def _c14n(element: etree._Element) -> bytes:
    return etree.tostring(element, method="c14n", exclusive=True)


def _method(name: str, algorithm: str) -> str:
    return f'<{name} Algorithm="{algorithm}"></{name}>'


class Notary:
    """Signs as the Banco Central, and checks the participant's signatures."""

    def __init__(self, folder: Path) -> None:
        pem = (folder / "spi.key").read_bytes()
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        self.key = cast("rsa.RSAPrivateKey", key)
        ours, theirs = (
            x509.load_pem_x509_certificate((folder / f"{n}.pem").read_bytes()) for n in ("spi", "participant")
        )
        self.participant_key = cast("rsa.RSAPublicKey", theirs.public_key())
        serial = {"X509IssuerName": ours.issuer.rfc4514_string(), "X509SerialNumber": ours.serial_number}
        self._key_info = f'<KeyInfo xmlns="{_DSIG}" Id="k">{render({"X509Data/X509IssuerSerial": serial})}</KeyInfo>'

    def signature(self, enveloping: str, document: str | None = None) -> str:
        references = ""
        for uri, part in ((' URI="#k"', self._key_info), (' URI=""', enveloping), ("", document)):
            if part:
                enveloped = _method("Transform", f"{_DSIG}enveloped-signature") if part is enveloping else ""
                references += (
                    f"<Reference{uri}><Transforms>{enveloped}{_method('Transform', _EXCLUSIVE)}</Transforms>"
                    f"{_method('DigestMethod', 'http://www.w3.org/2001/04/xmlenc#sha256')}"
                    f"<DigestValue>{_sha256(part.encode())}</DigestValue></Reference>"
                )
        signed = (
            f'<SignedInfo xmlns="{_DSIG}">{_method("CanonicalizationMethod", _EXCLUSIVE)}'
            f"{_method('SignatureMethod', 'http://www.w3.org/2001/04/xmldsig-more#rsa-sha256')}{references}</SignedInfo>"
        )
        value = b64encode(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())).decode()
        return (
            f'<Signature xmlns="{_DSIG}">{signed}<SignatureValue>{value}</SignatureValue>{self._key_info}</Signature>'
        )

    def envelope(self, namespace: str, header: Tree, document: Tree) -> bytes:
        start, body = f'<AppHdr xmlns="{namespace}">{render(header)}<Sgntr>', render(document)
        signature = self.signature(f"{start}</Sgntr></AppHdr>", f'<Document xmlns="{namespace}">{body}</Document>')
        inside = f"<AppHdr>{render(header)}<Sgntr>{signature}</Sgntr></AppHdr><Document>{body}</Document>"
        return f'<Envelope xmlns="{namespace}">{inside}</Envelope>'.encode()

    def answer(self, name: str, tree: Tree) -> bytes:
        body = render(tree)
        return f"<{name}>{self.signature(f'<{name}>{body}</{name}>')}{body}</{name}>".encode()

    def opened(self, document: bytes) -> etree._Element:
        """Raises ValueError unless the participant signed it."""
        try:
            root = etree.fromstring(document, _PARSER)
            [signature] = root.iter(f"{{{_DSIG}}}Signature")
            signed, value, key_info = signature
            self.participant_key.verify(b64decode(value.text or ""), _c14n(signed), padding.PKCS1v15(), hashes.SHA256())
        except (etree.XMLSyntaxError, InvalidSignature) as error:
            raise ValueError("malformed, or wrongly signed") from error
        digests = [_sha256(_c14n(key_info))]
        etree.strip_elements(root, str(signature.tag), with_tail=False)
        digests += [_sha256(_c14n(part)) for part in (root if str(root.tag).endswith("Envelope") else [root])]
        if digests != [digest.text for digest in signed.iter(f"{{{_DSIG}}}DigestValue")]:
            raise ValueError("changed after signing")
        return root
