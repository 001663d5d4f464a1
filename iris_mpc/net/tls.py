"""TLS 1.3 that trusts the certificates of the cluster file and nothing else."""

import ssl
from collections.abc import Iterable


def pinned_context(certificates: Iterable[str], *, server: bool = False) -> ssl.SSLContext:
    """Demands one of these PEM certificates from the other end, whatever its host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a listed certificate needs no issuer
    context.load_verify_locations(cadata="".join(certificates))
    return context
