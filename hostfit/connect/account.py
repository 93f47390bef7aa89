"""hostfit's ServiceAccount inside a tenant."""

import base64
import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import orjson

from hostfit.connect.lifetimes import is_fresh
from hostfit.connect.objects import Objects, Ref
from hostfit.connect.rights import Right, tenant_rights
from hostfit.connect.roles import Role
from hostfit.errors import Problem

_ACCOUNT = Ref("ServiceAccount", "hostfit", "kube-system")
_ROLE = Role("hostfit")
_RENEWAL = Role("hostfit-renewal", _ACCOUNT.namespace)
_REVIEWS = Ref("TokenReview", "", group="authentication.k8s.io/v1")


async def grant(tenant: Objects, features: Collection[str], may_renew: bool) -> None:
    """With `may_renew`, its token can be used to get the next one."""
    for ref in (_ACCOUNT, *_ROLE.refs):
        await tenant.own(ref)
    await tenant.put(_ACCOUNT, {})
    await _ROLE.grant(tenant, _ACCOUNT, tenant_rights(features))
    if may_renew:
        await _RENEWAL.grant(
            tenant, _ACCOUNT, [Right("", "serviceaccounts/token", ("create",), _ACCOUNT.name)]
        )
    else:
        await _RENEWAL.revoke(tenant, expected=False)


async def revoke(tenant: Objects) -> None:
    """Its tokens end with it."""
    await _RENEWAL.revoke(tenant, expected=False)
    await _ROLE.revoke(tenant)
    await tenant.remove(_ACCOUNT)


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
    token = (await tenant.ask(_ACCOUNT, "token", spec)).get("token")
    # Anything else would get the tenant's registration refused.
    if not (isinstance(token, str) and re.fullmatch(r"[!-~]{1,16384}", token)):
        raise Problem("the vcluster's answer holds no token")
    return token


def token_lifetime(token: str) -> tuple[datetime, datetime] | None:
    """By its own claims, since an API server may grant less than was asked for."""
    try:
        claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return datetime.fromtimestamp(claims["iat"], UTC), datetime.fromtimestamp(claims["exp"], UTC)
    except (LookupError, TypeError, ValueError, OverflowError, OSError):
        return None
