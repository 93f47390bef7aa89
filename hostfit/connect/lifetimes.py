"""When credentials are renewed."""

from datetime import UTC, datetime, timedelta

# Annotations of a tenant's registration.
CERTIFICATE_EXPIRES = "hostfit.io/certificate-expires"
# Present where `hostfit renew` has the rights that it needs: how long the credentials that it makes last.
RENEWAL_DAYS = "hostfit.io/renewal-days"


def is_fresh(start: datetime, end: datetime) -> bool:
    """Whether more than a third of the time is left."""
    return end - datetime.now(UTC) > max((end - start) / 3, timedelta())


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
