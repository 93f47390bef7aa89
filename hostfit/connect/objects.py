"""Reads, writes and removes objects in one cluster, and says what it did."""

import base64
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hostfit.errors import Problem
from syncer.client import ApiError, Client, path_to

Json = dict[str, Any]
Report = Callable[[str], None]

_MANAGED_BY = "app.kubernetes.io/managed-by"
_LABELS = {"app.kubernetes.io/name": "hostfit", _MANAGED_BY: "hostfit-connect"}
# Selects what `connect` has made.
OURS = f"{_MANAGED_BY}={_LABELS[_MANAGED_BY]}"


class Ref(NamedTuple):
    kind: str
    name: str
    namespace: str = ""
    group: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}".rstrip("/")

    def path(self, verb: str = "") -> str:
        return path_to(self.kind.lower() + "s", self.namespace, self.name, verb, self.group)


class Objects:
    def __init__(self, client: Client, where: str, dry_run: bool, report: Report) -> None:
        self.client = client
        self.dry_run = dry_run
        self._where = where
        self._report = report

    async def find(self, ref: Ref) -> Json | None:
        try:
            return dict(await self.client.get(ref.path()))
        except ApiError as error:
            if error.status == 404:
                return None
            raise self._problem("read", ref, error) from None

    async def select(self, kind: str, namespace: str, labels: str) -> list[Json]:
        ref = Ref(kind, "", namespace)
        try:
            return list((await self.client.get(ref.path(), {"labelSelector": labels}))["items"])
        except ApiError as error:
            raise self._problem("list", ref, error) from None

    async def ask(self, ref: Ref, verb: str, spec: Json) -> Json:
        """Post a request that stores nothing, such as a TokenReview, and return its status."""
        try:
            return dict((await self.client.send("POST", ref.path(verb), {"spec": spec}))["status"])
        except ApiError as error:
            raise self._problem(f"create a {verb} for" if verb else "create a", ref, error) from None
        except (KeyError, TypeError, ValueError):
            raise Problem(f"the answer for {ref} {self._where} has no status") from None

    async def own(self, ref: Ref) -> Json | None:
        """Like `find`, for an object that is about to be written."""
        found = await self.find(ref)
        if found and not _is_ours(found):
            raise Problem(f"{ref} {self._where} was not made by hostfit connect; rename or remove it")
        return found

    async def put(
        self,
        ref: Ref,
        fields: Json,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str | None] | None = None,
    ) -> None:
        """What others added to the object stays. None removes an annotation."""
        found = await self.own(ref)
        metadata: Json = {"name": ref.name, "labels": {**_LABELS, **(labels or {})}}
        present = found["metadata"].get("annotations", {}) if found else {}
        if notes := {key: text for key, text in (annotations or {}).items() if text or key in present}:
            metadata["annotations"] = notes
        wanted = {"metadata": metadata, **fields}
        if found is None:
            await self._write("create", ref, "POST", ref._replace(name="").path(), wanted)
        elif _contains(found, wanted):
            self._report(f"{ref} {self._where}: unchanged")
        else:
            metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
            await self._write("update", ref, "PATCH", ref.path(), wanted)

    async def remove(self, ref: Ref, expected: bool = True) -> None:
        found = await self.find(ref)
        if found is None:
            if expected:
                self._report(f"{ref} {self._where}: not there")
        elif not _is_ours(found):
            self._report(f"{ref} {self._where}: left alone, since hostfit connect did not make it")
        else:
            # With a body, a DELETE takes its options from there and not from the query.
            options = {"preconditions": {"uid": found["metadata"]["uid"]}, "dryRun": ["All"] * self.dry_run}
            await self._write("delete", ref, "DELETE", ref.path(), options)

    async def _write(self, verb: str, ref: Ref, method: str, path: str, body: Json) -> None:
        try:
            await self.client.call(method, path, body, {"dryRun": "All"} if self.dry_run else None)
        except ApiError as error:
            raise self._problem(verb, ref, error) from None
        self._report(f"{ref} {self._where}: {'would be ' if self.dry_run else ''}{verb}d")

    def _problem(self, verb: str, ref: Ref, error: ApiError) -> Problem:
        at = "" if error.status else f" at {self.client.server}"
        return Problem(f"cannot {verb} {ref} {self._where}{at}: {error}")


def secret_fields(data: Mapping[str, bytes]) -> Json:
    return {"data": {key: base64.b64encode(value).decode() for key, value in data.items()}}


def _is_ours(found: Json) -> bool:
    return bool(found["metadata"].get("labels", {}).get(_MANAGED_BY) == _LABELS[_MANAGED_BY])


def _contains(found: object, wanted: object) -> bool:
    if isinstance(found, dict) and isinstance(wanted, dict):
        return all(_contains(found.get(key), value) for key, value in wanted.items())
    return found == wanted
