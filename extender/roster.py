"""Which client certificates still count, and who is connected with them.

How this works. A registration may have a client ID, and a certificate issued for it repeats that ID. Such a
certificate is good only while its name is registered with that ID, so it ends with the registration. All is
settled when a connection opens or a registration changes, and a request pays nothing.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from extender.tls import REPLICA, common_name, expiry_of

# Begins the organizational unit that holds the ID.
CLIENT_ID_PREFIX = "hostfit:client-id:"


class _Entry(NamedTuple):
    name: str
    client_id: str
    expires: float
    shut_out: Callable[[], None]


class Roster:
    def __init__(self) -> None:
        self._client_ids: Mapping[str, str] = {}
        self._entries: dict[Hashable, _Entry] = {}

    def register(self, client_ids: Mapping[str, str]) -> None:
        """Every tenant's, by its name. Connections whose certificate no longer counts are shut out."""
        self._client_ids = client_ids
        for connection in list(self._entries):
            self._check(connection)

    def enter(self, connection: Hashable, certificate: Any, shut_out: Callable[[], None]) -> None:
        """With what `getpeercert` gives. `shut_out` is called at most once: now, or before `leave`."""
        units = (v for part in certificate["subject"] for key, v in part if key == "organizationalUnitName")
        marked = next((unit for unit in units if unit.startswith(CLIENT_ID_PREFIX)), "")
        expires = expiry_of(certificate)
        client_id = marked.removeprefix(CLIENT_ID_PREFIX)
        self._entries[connection] = _Entry(common_name(certificate), client_id, expires, shut_out)
        self._check(connection)

    def leave(self, connection: Hashable) -> None:
        self._entries.pop(connection, None)

    def expiries(self) -> dict[str, float]:
        """For each connected scheduler's name, the Unix time at which its first certificate ends."""
        ends: dict[str, float] = {}
        for entry in self._entries.values():
            if entry.name != REPLICA:
                ends[entry.name] = min(entry.expires, ends.get(entry.name, entry.expires))
        return ends

    def _check(self, connection: Hashable) -> None:
        entry = self._entries[connection]
        if entry.client_id != self._client_ids.get(entry.name, ""):
            self.leave(connection)
            entry.shut_out()
