"""Asks an API server which of some RBAC rules the caller lacks."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from syncer.client import Client, path_to

Rule = Mapping[str, Sequence[str]]

_REVIEWS = path_to("selfsubjectaccessreviews", group="authorization.k8s.io/v1")


async def missing_rights(client: Client, rules: Iterable[Rule], namespace: str = "") -> list[str]:
    """Each as "create pods/binding". Raises ApiError."""
    wanted = [
        each
        for rule in rules
        for each in product(
            rule["verbs"], rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""])
        )
    ]

    async def allowed(verb: str, group: str, path: str, name: str) -> bool:
        resource, _, subresource = path.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": asked | {"namespace": namespace, "name": name}}
        return bool((await client.send("POST", _REVIEWS, {"spec": spec}, timeout=5))["status"]["allowed"])

    answers = await asyncio.gather(*(allowed(*each) for each in wanted))
    return [f"{verb} {path}" for (verb, _, path, _), yes in zip(wanted, answers, strict=True) if not yes]
