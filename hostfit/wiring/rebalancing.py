"""Rebalancing and hidden preemption. Both are off unless asked for."""

import logging
from pathlib import Path

from hostfit.errors import Problem
from hostfit.parts import Parts
from rebalancer.policy import Policy, PolicyError, load_policy
from rebalancer.service import Rebalancer

log = logging.getLogger(__name__)


def read_policy(path: Path) -> Policy:
    try:
        return load_policy(path)
    except PolicyError as error:
        raise Problem(str(error)) from None


def wire(parts: Parts) -> None:
    path, settings = parts.options.rebalance_policy, parts.settings.rebalance
    if path is None and not settings.hidden_preemption:
        return
    policy = read_policy(path) if path else None
    if parts.verbs is None:
        feature = "--rebalance-policy" if path else "rebalance.hiddenPreemption"
        raise Problem(
            f"{feature} needs a tenant, because hostfit holds room only where it binds; "
            "for the host's own pods add --tenant host=KUBECONFIG"
        )
    for note in policy.notes if policy else ():
        log.warning(note)
    rebalancer = Rebalancer(
        policy, settings, parts.advice.fit, parts.verbs, parts.host, parts.state, parts.settings.stale_after
    )
    parts.leader_work.append(rebalancer.lead)
