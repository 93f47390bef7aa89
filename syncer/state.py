"""The little that cannot be derived from the APIs, kept in one ConfigMap as one JSON document per section."""

import logging
from typing import Any, TypeVar

import msgspec

from syncer.client import ApiError, Client, path_to
from syncer.mirror import Mirror
from syncer.objects import Identity, Wire
from syncer.reflector import Reflector, by_name

log = logging.getLogger(__name__)

FORMAT = "1"
_FORMAT_KEY = "format"

Section = TypeVar("Section")


class _ConfigMap(Wire):
    metadata: Identity
    data: dict[str, str] = msgspec.field(default_factory=dict)


class StateStore:
    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        # Listeners on this mirror hear of every write, also those of other replicas.
        self.mirror: Mirror[dict[str, str]] = Mirror()
        self.reflector: Reflector[_ConfigMap, dict[str, str]] = Reflector(
            client,
            path_to("configmaps", namespace),
            _ConfigMap,
            lambda found: found.data,
            self.mirror,
            key=by_name,
            params={"fieldSelector": f"metadata.name={name}"},
        )

    def read(self, section: str, kind: type[Section]) -> Section | None:
        """The section as last watched, or None if it is missing or unreadable."""
        return self._decode(self._watched, section, kind)

    async def fetch(self, section: str, kind: type[Section]) -> Section | None:
        """The section as it is now, which is what a new leader needs."""
        try:
            found = await self._client.get(path_to("configmaps", self._namespace, self._name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return self._decode(found.get("data") or {}, section, kind)

    async def write(self, section: str, value: object) -> None:
        """Replace one section and leave the others. Raises ApiError."""
        if (found := self._watched.get(_FORMAT_KEY, FORMAT)) != FORMAT:
            raise ApiError(409, f"ConfigMap {self._name} has format {found!r}, from a newer hostfit")
        data = {_FORMAT_KEY: FORMAT, section: msgspec.json.encode(value).decode()}
        metadata = {"name": self._name, "labels": {"app.kubernetes.io/name": "hostfit"}}
        body: dict[str, Any] = {"metadata": metadata, "data": data}
        try:
            await self._client.call("PATCH", path_to("configmaps", self._namespace, self._name), body)
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.call("POST", path_to("configmaps", self._namespace), body)

    @property
    def _watched(self) -> dict[str, str]:
        return self.mirror.items.get(f"{self._namespace}/{self._name}", {})

    def _decode(self, data: dict[str, str], section: str, kind: type[Section]) -> Section | None:
        if section not in data or data.get(_FORMAT_KEY) != FORMAT:
            return None
        try:
            return msgspec.json.decode(data[section], type=kind)
        except msgspec.DecodeError as error:
            log.warning("cannot read stored state", extra={"section": section, "cause": str(error)})
            return None
