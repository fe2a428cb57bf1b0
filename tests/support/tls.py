"""A self-signed certificate for a test's own server."""

import datetime
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def server_context(host, pem_file):
    """Return a server's TLS context for `host`. A client trusts it if `SSL_CERT_FILE` names `pem_file`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={host}")
    start, end = datetime.datetime(2020, 1, 1), datetime.datetime(2099, 1, 1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem_file.write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_file)
    return context
