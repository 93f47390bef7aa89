"""hostfit's ServiceAccount inside a tenant."""

import base64
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import orjson

from hostfit.connect.lifetimes import is_fresh
from hostfit.connect.objects import Objects, Ref
from hostfit.connect.rights import tenant_rights

_RBAC = "rbac.authorization.k8s.io"
_ACCOUNT = Ref("ServiceAccount", "hostfit", "kube-system")
_ROLE = Ref("ClusterRole", "hostfit", group=f"{_RBAC}/v1")
_BINDING = Ref("ClusterRoleBinding", "hostfit", group=f"{_RBAC}/v1")
_REVIEWS = Ref("TokenReview", "", group="authentication.k8s.io/v1")


async def grant(tenant: Objects, features: Collection[str]) -> None:
    for ref in (_ACCOUNT, _ROLE, _BINDING):
        await tenant.own(ref)
    await tenant.put(_ACCOUNT, {})
    await tenant.put(_ROLE, {"rules": [right.rule() for right in tenant_rights(features)]})
    role = {"apiGroup": _RBAC, "kind": _ROLE.kind, "name": _ROLE.name}
    subject = {"kind": _ACCOUNT.kind, "name": _ACCOUNT.name, "namespace": _ACCOUNT.namespace}
    await tenant.put(_BINDING, {"roleRef": role, "subjects": [subject]})


async def revoke(tenant: Objects) -> None:
    """Its tokens end with it."""
    for ref in (_BINDING, _ROLE, _ACCOUNT):
        await tenant.remove(ref)


async def is_good(tenant: Objects, token: str) -> bool:
    """Whether the token is the present account's, is accepted, and is not due for renewal."""
    lifetime, account = token_lifetime(token), await tenant.find(_ACCOUNT)
    if not (lifetime and account and is_fresh(*lifetime)):
        return False
    review = await tenant.ask(_REVIEWS, "", {"token": token})
    # For a few seconds the API server still accepts the token of an account that was deleted.
    return bool(review.get("authenticated") and review["user"].get("uid") == account["metadata"]["uid"])


async def new_token(tenant: Objects, lifetime: timedelta) -> str:
    spec = {"expirationSeconds": int(lifetime.total_seconds())}
    return str((await tenant.ask(_ACCOUNT, "token", spec))["token"])


def token_lifetime(token: str) -> tuple[datetime, datetime] | None:
    """By its own claims, since an API server may grant less than was asked for."""
    try:
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return datetime.fromtimestamp(claims["iat"], UTC), datetime.fromtimestamp(claims["exp"], UTC)
    except (LookupError, TypeError, ValueError, OverflowError, OSError):
        return None
