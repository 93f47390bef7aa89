"""A role and its binding to one ServiceAccount, made and removed together."""

from collections.abc import Iterable
from typing import NamedTuple

from hostfit.connect.objects import Objects, Ref
from hostfit.connect.rights import Right

_RBAC = "rbac.authorization.k8s.io"


class Role(NamedTuple):
    name: str
    # Empty for the whole cluster.
    namespace: str = ""

    @property
    def refs(self) -> tuple[Ref, Ref]:
        """The role's and the binding's."""
        kind, group = "Role" if self.namespace else "ClusterRole", f"{_RBAC}/v1"
        return Ref(kind, *self, group), Ref(f"{kind}Binding", *self, group)

    async def grant(self, cluster: Objects, account: Ref, rights: Iterable[Right]) -> None:
        role, binding = self.refs
        await cluster.put(role, {"rules": [right.rule() for right in rights]})
        subject = {"kind": account.kind, "name": account.name, "namespace": account.namespace}
        bound = {"apiGroup": _RBAC, "kind": role.kind, "name": role.name}
        await cluster.put(binding, {"roleRef": bound, "subjects": [subject]})

    async def revoke(self, cluster: Objects, expected: bool = True) -> None:
        for ref in reversed(self.refs):
            await cluster.remove(ref, expected)
