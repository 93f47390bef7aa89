"""What one vcluster's objects are called."""

import hashlib
from typing import NamedTuple

# The longest common name of a certificate that is also a label's value.
_LONGEST = 63
_DIGEST = 16


class VCluster(NamedTuple):
    """Both parts are DNS labels, so neither holds a dot or an underscore."""

    name: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.name}.{self.namespace}"

    @classmethod
    def registered_as(cls, secret: str) -> "VCluster":
        name, _, namespace = secret.removeprefix("tenant-").partition(".")
        return cls(name, namespace)

    @property
    def tenant(self) -> str:
        whole = str(self)
        if len(whole) <= _LONGEST:
            return whole
        # With the underscore, no other vcluster can be named so that it gets this tenant's name.
        return f"{whole[: _LONGEST - _DIGEST - 1]}_{hashlib.sha256(whole.encode()).hexdigest()[:_DIGEST]}"

    @property
    def registration(self) -> str:
        """The Secret in hostfit's namespace."""
        return f"tenant-{self}"

    @property
    def scheduler_secret(self) -> str:
        """The Secret in the vcluster's namespace."""
        return f"hostfit-{self.name}"

    @property
    def server(self) -> str:
        """Where pods on the host reach its API. Its certificate has no name that ends in `.svc`."""
        return f"https://{self}:443"
