"""Ed25519 keys, as PEM files that OpenSSL also reads."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from securesystemslib.signer import CryptoSigner, SSlibKey

from envaudit.model.errors import EnvauditError, UsageError

TrustedKeys = dict[str, SSlibKey]
"""By key id."""

_LARGEST = 16 * 1024
_MAKE_ONE = "Make a key with `envaudit keygen PATH`."


@dataclass(frozen=True)
class SigningKey:
    signer: CryptoSigner
    path: Path
    file_sha256: str
    """Lets a worker notice a copy of the key in a submission, without being given the key."""

    def with_others(self, paths: Iterable[Path]) -> TrustedKeys:
        return load_public_keys(paths) | {self.signer.public_key.keyid: self.signer.public_key}


def generate(path: Path) -> str:
    """Write a new key to `path` and `path`.pub, and return its id."""
    key = Ed25519PrivateKey.generate()
    signer = CryptoSigner(key)
    public = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    files = [(path, signer.private_bytes, 0o600), (Path(f"{path}.pub"), public, 0o644)]
    written = []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for file, content, mode in files:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            with open(os.open(file, flags, mode), "wb") as stream:
                written.append(file)
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
    except OSError as error:
        for file in written:
            file.unlink()
        if isinstance(error, FileExistsError):
            raise UsageError(
                f"{error.filename} exists, and keygen never overwrites.", "Choose another path."
            ) from error
        raise EnvauditError(f"Cannot write the key {path}: {error.strerror}.") from error
    return str(signer.public_key.keyid)


def load_signing_key(path: Path) -> SigningKey:
    content = _read(path)
    key = _parse(content, path)
    if not isinstance(key, Ed25519PrivateKey):
        raise UsageError(
            f"{path} is a public key, which cannot sign.", "Give --key the file without `.pub`."
        )
    return SigningKey(CryptoSigner(key), path, hashlib.sha256(content).hexdigest())


def load_public_keys(paths: Iterable[Path]) -> TrustedKeys:
    keys = [_parse(_read(path), path) for path in paths]
    public = [key.public_key() if isinstance(key, Ed25519PrivateKey) else key for key in keys]
    return {key.keyid: key for key in map(SSlibKey.from_crypto, public)}


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(_LARGEST)
    except OSError as error:
        raise UsageError(f"Cannot read the key {path}: {error.strerror}.", _MAKE_ONE) from error


def _parse(content: bytes, path: Path) -> Ed25519PrivateKey | Ed25519PublicKey:
    try:
        # A key that went through Notepad, PowerShell or an indented CI secret is the same key.
        lines = content.decode(json.detect_encoding(content)).splitlines()
        pem = "".join(f"{line.strip()}\n" for line in lines if line.strip()).encode()
        if pem.count(b"-----BEGIN") > 1:
            raise UsageError(f"{path} holds several keys.", "Give each key a file of its own.")
        private = b"PRIVATE KEY" in pem
        key = (
            serialization.load_pem_private_key(pem, None)
            if private
            else serialization.load_pem_public_key(pem)
        )
    except TypeError as error:
        raise UsageError(
            f"The key {path} has a passphrase, which envaudit cannot ask for.",
            "Remove it with `openssl pkey`, and keep the key in your secret store.",
        ) from error
    except (ValueError, UnsupportedAlgorithm) as error:
        raise UsageError(f"{path} is not a key in PEM form.", _MAKE_ONE) from error
    if not isinstance(key, Ed25519PrivateKey | Ed25519PublicKey):
        raise UsageError(f"{path} is not an Ed25519 key.", _MAKE_ONE)
    return key
