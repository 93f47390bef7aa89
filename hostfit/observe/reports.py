"""What the server tells the commands, and what `-o json` prints. cpu is in millicores, the rest in units."""

from typing import Literal

from msgspec import Struct, field

TOKEN_HEADER = "Hostfit-Operator-Token"
# No API server accepts a token for this audience, so it may cross plain HTTP.
AUDIENCE = "hostfit.io/operator"
ACCOUNT_SUFFIX = "-operator"

Amounts = dict[str, int]


class Report(Struct, rename="camel", gc=False):
    pass


class Replica(Report):
    """Who answered."""

    version: str
    # The host's API server.
    server: str
    identity: str
    is_leader: bool
    leader_address: str
    trouble: str

    @property
    def is_standby(self) -> bool:
        return bool(self.identity) and not self.is_leader


class HoldReport(Report):
    tenant: str
    uid: str
    pod: str
    kind: str
    age_seconds: float
    overdue: bool
    requests: Amounts


class RebootReport(Report):
    level: str
    source: str
    since: float | None
    due: float | None
    blocked: bool


class NodeReport(Report):
    name: str
    present: bool
    ready: bool
    cordoned: bool
    allocatable: Amounts
    used: Amounts
    held: Amounts
    reboot: RebootReport
    holds: list[HoldReport]


class TenantReport(Report):
    name: str
    host_namespace: str
    is_host: bool
    trouble: str
    watch_age_seconds: float | None
    pods: int
    holds: int
    parked: int
    last_called_seconds: float | None
    unchecked_binds: int


class Status(Replica):
    nodes: list[NodeReport]
    tenants: list[TenantReport]


class Shortfall(Report):
    resource: str
    asks: int
    allocatable: int
    used: int
    # For other pods. Room held for this one does not count against it.
    held: int


class Reason(Report):
    reason: str
    shortfall: Shortfall | None = None
    detail: str = ""


class NodeVerdict(Report):
    name: str
    # Empty where the pod fits.
    reasons: list[Reason]


class QuotaLine(Report):
    quota: str
    resource: str
    asks: int
    used: int
    hard: int


Verdict = Literal["fits", "no-node", "refused", "scheduler", "bound", "ended"]


class Explanation(Report):
    replica: Replica
    # Empty for a pod of a host that is not its own tenant.
    tenant: str
    pod: str
    verdict: Verdict
    summary: str
    # What the pod's scheduler last wrote on it.
    scheduler_message: str
    # Its size on the host.
    requests: Amounts
    quotas: list[QuotaLine] = field(default_factory=list)
    nodes: list[NodeVerdict] = field(default_factory=list)


# "limit" is a documented limit that applies here, and "unknown" a check that could not be made.
Outcome = Literal["ok", "limit", "unknown", "warning", "failed"]


class Check(Report):
    topic: str
    subject: str
    outcome: Outcome
    message: str


class Checkup(Report):
    checks: list[Check]
