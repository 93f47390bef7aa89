"""The rebalancer's metrics. Tenants may be able to read them, so no label holds a name."""

from prometheus_client import Counter, Gauge, Histogram

MOVES = Counter("hostfit_moves", "Moves that have ended, by outcome.", ["strategy", "outcome"])
IN_FLIGHT = Gauge("hostfit_moves_in_flight", "Moves that have begun and not ended.")
MOVE_SECONDS = Histogram(
    "hostfit_move_seconds",
    "From holding the room until the replacement is Ready.",
    buckets=(0.5, 1, 2.5, 5, 10, 30, 60, 120, 300),
)
DECLINED = Counter(
    "hostfit_moves_declined", "Decisions not to move a pod, once per pod and cause.", ["reason"]
)
EVICTIONS = Counter("hostfit_evictions", "Calls to the Eviction API.", ["purpose", "result"])
WAITING = Gauge("hostfit_rebalance_waiting_pods", "Pods that the policy would move, and that have to stay.")
GATED = Gauge("hostfit_rebalance_gated_nodes", "Nodes that are away, or back and not yet steady.")
DROPPED_EVENTS = Counter("hostfit_rebalance_events_dropped", "Events left unwritten because too many waited.")
