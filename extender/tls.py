"""Mutual TLS from three files that may change, and the name that a certificate proves."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from cryptography import x509

log = logging.getLogger(__name__)

# The common name of the replicas' own certificate. A tenant's name cannot have a colon.
REPLICA = "hostfit:replica"
_CHECK_SECONDS = 1.0
_MAX_FILE = 1 << 20


class TlsError(Exception):
    pass


def expiry_of(certificate: Any) -> float:
    """The Unix time at which a peer's certificate ends."""
    return ssl.cert_time_to_seconds(certificate["notAfter"])


def common_name(certificate: Any) -> str:
    """From what `getpeercert` gives. Empty unless there is exactly one."""
    names = [value for part in certificate["subject"] for key, value in part if key == "commonName"]
    return str(names[0]) if len(names) == 1 else ""


class _ToReplica(ssl.SSLObject):
    """Checks the peer inside the handshake, so that nothing is sent to a tenant posing as the leader."""

    def do_handshake(self) -> None:
        super().do_handshake()
        if common_name(self.getpeercert()) != REPLICA:
            raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, f"the common name is not {REPLICA}")


class Certificates:
    def __init__(self, cert: Path, key: Path, authority: Path) -> None:
        # Called when the authority has changed, which earlier handshakes knew nothing of.
        self.authority_listeners: list[Callable[[], None]] = []
        self._cert, self._key, self._authority = cert, key, authority
        self._loaded = self._read()
        self._complaint = ""
        self._load()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            self.reload()

    def reload(self) -> None:
        """Take up changed files. Files that do not work, as in the middle of a renewal, change nothing."""
        try:
            if (found := self._read()) != self._loaded:
                self._load()
                earlier, self._loaded = self._loaded, found
                log.info("loaded new certificates")
                if found[self._authority] != earlier[self._authority]:
                    for listener in self.authority_listeners:
                        listener()
            self._complaint = ""
        except TlsError as error:
            if str(error) != self._complaint:
                log.warning("keeping the previous certificates", extra={"cause": str(error)})
            self._complaint = str(error)

    def forwarding_fault(self) -> str:
        """Why two replicas with these files could not talk to each other, or an empty string."""
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = self.to_leader.wrap_bio(back, there), self.serving.wrap_bio(there, back, server_side=True)
        try:
            for end in ends * 3:
                with contextlib.suppress(ssl.SSLWantReadError):
                    end.do_handshake()
        except ssl.SSLError as error:
            return describe(error)
        return ""

    def _read(self) -> dict[Path, bytes]:
        found = {}
        for path in (self._cert, self._key, self._authority):
            try:
                with path.open("rb") as file:
                    found[path] = file.read(_MAX_FILE)
            except OSError as error:
                raise TlsError(f"cannot read {path}: {error.strerror}") from None
        for path in (self._cert, self._authority):
            try:
                x509.load_pem_x509_certificates(found[path])
            except ValueError:
                raise TlsError(f"{path} is not a certificate in PEM form, as ASCII or UTF-8 text") from None
        return found

    def _load(self) -> None:
        serving, to_leader = self._context(ssl.PROTOCOL_TLS_SERVER), self._context(ssl.PROTOCOL_TLS_CLIENT)
        # A resumed session would skip the check of the caller's certificate.
        serving.options |= ssl.OP_NO_TICKET
        serving.num_tickets = 0
        to_leader.sslobject_class = _ToReplica
        self.serving, self.to_leader = serving, to_leader

    def _context(self, protocol: int) -> ssl.SSLContext:
        def refuse_password() -> NoReturn:
            raise TlsError(f"{self._key} is encrypted; give a key that needs no password")

        context = ssl.SSLContext(protocol)
        # A leader is reached at its pod's address, which no certificate names.
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        context.options |= ssl.OP_NO_RENEGOTIATION
        try:
            context.load_verify_locations(self._authority)
        except OSError as error:
            raise TlsError(f"cannot use {self._authority} as an authority: {describe(error)}") from None
        try:
            context.load_cert_chain(self._cert, self._key, refuse_password)
        except OSError as error:
            raise TlsError(
                f"{self._key} is not the key of {self._cert} in PEM form, as ASCII or UTF-8 text"
            ) from error
        return context


def describe(error: OSError) -> str:
    """OpenSSL's reason, without its source positions."""
    reason = getattr(error, "verify_message", "") or getattr(error, "reason", "") or error.strerror
    return (reason or str(error) or "the peer hung up").replace("_", " ").lower()
