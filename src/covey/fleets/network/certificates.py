"""The server's own certificate, and trust in exactly one."""

import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from covey.errors import CoveyError

_PEM = serialization.Encoding.PEM


def make() -> bytes:
    """A new key and its self-signed certificate, as PEM.

    It is valid from 1970 on, since a device without a clock battery may wake up then.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Covey server")])
    start, end = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), start, end
    ).sign(key, hashes.SHA256())
    private = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(_PEM) + private


def read(certificate: Path, key: Path | None) -> bytes:
    """A user's certificate chain and its key, as one PEM text, once they are known to fit."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise CoveyError(
            f"{certificate} and its key cannot be used: {error.strerror}. Give a PEM certificate "
            "with --cert, and its key, without a passphrase, with --key."
        ) from None
    return certificate.read_bytes() + b"\n" + (key.read_bytes() if key else b"")


def public(both: bytes) -> str:
    """The server's certificate alone, without its key or chain."""
    return x509.load_pem_x509_certificates(both)[0].public_bytes(_PEM).decode()


def trusting(pinned: str, authority: Path | None) -> ssl.SSLContext:
    """Accept only the pinned certificate, at any address; or else what a site's own CA signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        if authority:
            context.load_verify_locations(authority)
        else:
            context.check_hostname = False
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_verify_locations(cadata=pinned)
    except (OSError, ValueError, TypeError):
        what = f"--ca: {authority}" if authority else "The invitation's certificate"
        raise CoveyError(f"{what} cannot be read as a PEM certificate.") from None
    return context
