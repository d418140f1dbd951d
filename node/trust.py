"""The cluster key: a self-signed certificate and its key, which both ends of a call present."""

import datetime
import hashlib
import os
import ssl
from pathlib import Path

from lipnode.node.errors import InputError


def create_key(path: Path) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lipnode cluster")])
    unused = (
        "content_commitment",
        "key_encipherment",
        "data_encipherment",
        "key_agreement",
        "crl_sign",
    )
    usage = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        # No clock, however wrong, falls outside these dates.
        .not_valid_before(datetime.datetime(2000, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        # Python 3.13 verifies strictly, and then needs these three.
        .add_extension(
            x509.KeyUsage(digital_signature=True, key_cert_sign=True, **usage), critical=True
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(certificate.public_bytes(pem) + secret)
    except FileExistsError as error:
        raise InputError(
            f"{path} already exists; copy it to each machine, or remove it to make a new key"
        ) from error


def tls_context(key: Path, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # Holding the key is the whole of a node's identity.
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        context.load_cert_chain(key, password="")
        context.load_verify_locations(key)
    except ssl.SSLError as error:
        raise InputError(
            f"{key} is not a whole cluster key; copy again the file that `lipnode init` made"
        ) from error
    except OSError as error:
        raise InputError(f"cannot read the key {key}: {error.strerror}") from error
    return context


def fingerprint(context: ssl.SSLContext) -> str:
    """Names a key without giving anything of it away."""
    return hashlib.sha256(b"".join(context.get_ca_certs(binary_form=True))).hexdigest()[:12]
