"""Counters and timings that the request path updates."""

from prometheus_client import Counter, Histogram

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)

REQUEST_SECONDS = Histogram("hostfit_request_seconds", "Time to answer, by verb.", ["verb"], buckets=_SECONDS)
REQUEST_ERRORS = Counter("hostfit_request_errors", "Requests that got no verdict.", ["verb", "cause"])
REFUSALS = Counter("hostfit_refusals", "Filter calls in which no node passed, by reason.", ["reason"])
BINDS = Counter("hostfit_binds", "Bind calls by outcome: bound, refused or unknown.", ["outcome"])
BIND_CONFLICTS = Counter("hostfit_bind_conflicts", "Binds refused because the pod no longer fitted.")
BIND_OWN_SECONDS = Histogram(
    "hostfit_bind_own_seconds", "A bind's time, less its wait for the tenant's API.", buckets=_SECONDS
)
NUDGES = Counter("hostfit_nudges", "Parked pods that were woken.")
PREEMPTIONS = Counter("hostfit_preemptions", "Times that room was held for a preemptor.")
