"""An authority, and directories of tls.crt, tls.key and ca.crt as a mounted Secret has them."""

import itertools
import ssl

import trustme

from extender.tls import REPLICA


class Authority:
    def __init__(self, directory):
        self.ca = trustme.CA()
        self.directory = directory
        self._serial = itertools.count()

    def issue(self, name, into=None, trusting=None, **options):
        into = into or self.directory / f"certificate-{id(self)}-{next(self._serial)}"
        into.mkdir(exist_ok=True)
        issued = self.ca.issue_cert("localhost", common_name=name, **options)
        issued.cert_chain_pems[0].write_to_path(into / "tls.crt")
        issued.private_key_pem.write_to_path(into / "tls.key")
        (into / "ca.crt").write_bytes(b"".join(each.ca.cert_pem.bytes() for each in trusting or [self]))
        return into

    def client(self, name, **options):
        files = self.issue(name, **options)
        context = ssl.create_default_context(cafile=files / "ca.crt")
        context.load_cert_chain(files / "tls.crt", files / "tls.key")
        return context

    def replica(self, **options):
        return self.issue(REPLICA, **options)


def paths(files):
    return files / "tls.crt", files / "tls.key", files / "ca.crt"


def flags(files):
    return [
        word
        for pair in zip(("--tls-cert", "--tls-key", "--tls-client-ca"), paths(files), strict=True)
        for word in pair
    ]
