"""Keys for separate purposes from one secret."""

import hmac


def derive(secret: bytes, purpose: str) -> bytes:
    """32 bytes that say nothing about the secret, or about what it gives for any other purpose."""
    return hmac.digest(secret, f"iris-mpc net {purpose}".encode(), "sha256")
