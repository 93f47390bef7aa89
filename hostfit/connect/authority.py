"""Issues the client certificates by which hostfit knows its tenants."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from extender.roster import CLIENT_ID_PREFIX
from hostfit.connect.lifetimes import is_fresh

_CLOCK_SKEW = timedelta(minutes=10)
_PEM = serialization.Encoding.PEM

# The data of a kubernetes.io/tls Secret.
Files = dict[str, bytes]


class Subject(NamedTuple):
    tenant: str
    client_id: str

    @property
    def name(self) -> x509.Name:
        unit = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, CLIENT_ID_PREFIX + self.client_id)
        return x509.Name([unit, x509.NameAttribute(NameOID.COMMON_NAME, self.tenant)])

    def is_named_in(self, files: Files) -> bool:
        try:
            return x509.load_pem_x509_certificate(files["tls.crt"]).subject == self.name
        except (KeyError, ValueError):
            return False


class Authority:
    def __init__(self, files: Files) -> None:
        """Raises ValueError with the cause."""
        try:
            self._certificate = x509.load_pem_x509_certificate(files["tls.crt"])
            key = serialization.load_pem_private_key(files["tls.key"], None)
        except (KeyError, TypeError, ValueError):
            raise ValueError("it needs a PEM certificate in tls.crt and a plain key in tls.key") from None
        if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
            raise ValueError("its key is neither RSA nor ECDSA")
        if key.public_key() != self._certificate.public_key():
            raise ValueError("its key is not that of its certificate")
        extensions = [each.value for each in self._certificate.extensions]
        if not any(isinstance(each, x509.BasicConstraints) and each.ca for each in extensions):
            raise ValueError("its certificate is not an authority's")
        if self._certificate.issuer != self._certificate.subject:
            raise ValueError("it is not self-signed, so its issuer could vouch for any tenant")
        if self._certificate.not_valid_after_utc <= datetime.now(UTC):
            raise ValueError(f"it expired on {self._certificate.not_valid_after_utc:%Y-%m-%d}")
        self._key = key
        self._identifiers = [each for each in extensions if isinstance(each, x509.SubjectKeyIdentifier)]

    def keep(self, files: Files, subject: Subject) -> Files | None:
        """The tenant's present files, if they are sound, from this authority and not due for renewal."""
        try:
            certificate = x509.load_pem_x509_certificate(files["tls.crt"])
            certificate.verify_directly_issued_by(self._certificate)
            key = serialization.load_pem_private_key(files["tls.key"], None)
        except (KeyError, TypeError, ValueError, InvalidSignature, UnsupportedAlgorithm):
            return None
        sound = certificate.subject == subject.name and certificate.public_key() == key.public_key()
        if sound and is_fresh(certificate.not_valid_before_utc, certificate.not_valid_after_utc):
            return self._files(files["tls.crt"], files["tls.key"])
        return None

    def issue(self, subject: Subject, lifetime: timedelta) -> Files:
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject.name)
            .issuer_name(self._certificate.subject)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _CLOCK_SKEW)
            .not_valid_after(min(now + lifetime, self._certificate.not_valid_after_utc))
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            # Never a server's, or one tenant could pose as hostfit to another.
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
        )
        for own in self._identifiers:
            identifier = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(own)
            builder = builder.add_extension(identifier, critical=False)
        return self._files(
            builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM),
            key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        )

    def _files(self, certificate: bytes, key: bytes) -> Files:
        return {"ca.crt": self._certificate.public_bytes(_PEM), "tls.crt": certificate, "tls.key": key}


def expiry(files: Files) -> datetime:
    return x509.load_pem_x509_certificate(files["tls.crt"]).not_valid_after_utc
