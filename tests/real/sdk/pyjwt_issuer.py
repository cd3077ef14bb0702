"""An identity provider on PyJWT. Prints a key set, and a token for each order that it reads.

Input is {name: {algorithm, claims}}. Output is {jwks, tokens: {name: token}}.
"""

import hmac
import json
import sys

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.utils import base64url_encode

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "PS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


def public_jwk(algorithm: str) -> dict:
    public = KEYS[algorithm].public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, as_dict=True) | {"kid": algorithm}


def hmac_under_the_public_key(claims: dict) -> str:
    """By hand, since PyJWT refuses to take a public key for a shared secret."""
    secret = (
        KEYS["RS256"].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    )
    header = {"alg": "HS256", "typ": "JWT", "kid": "RS256"}
    signed = b".".join(base64url_encode(json.dumps(part).encode()) for part in (header, claims))
    return (signed + b"." + base64url_encode(hmac.digest(secret, signed, "sha256"))).decode()


def sign(algorithm: str, claims: dict) -> str:
    if algorithm == "HS256":
        return hmac_under_the_public_key(claims)
    if algorithm == "none":
        return jwt.encode(claims, None, "none", {"kid": "RS256"})
    return jwt.encode(claims, KEYS[algorithm], algorithm, {"kid": algorithm})


tokens = {name: sign(**order) for name, order in json.load(sys.stdin).items()}
print(json.dumps({"jwks": {"keys": [public_jwk(name) for name in KEYS]}, "tokens": tokens}))
