"""One tenant as the rebalancer works on it."""

from cachetools import LRUCache
from msgspec import structs

from extender.applicant import Applicant, applicant_from
from extender.fit import Fit
from rebalancer.node_masks import NodeMasks
from syncer.accounts import Hold
from syncer.book import Book
from syncer.facts import HostPod
from syncer.objects import Metadata, Pod, PodSpec
from syncer.workloads.machines import Fate
from syncer.workloads.pods import Resident
from syncer.workloads.view import Workloads

_LOWEST_PRIORITY = -(2**31)
_RECENT = 1024


class Scene:
    def __init__(self, book: Book, fit: Fit) -> None:
        self.name = book.name
        self.book = book
        self.fit = fit
        self.view = Workloads()
        self.masks = NodeMasks(fit.table, self.view.nodes)
        # The pods of moves in flight, as they were before their eviction.
        self.departed: dict[str, Resident] = {}
        # The replacements of recent moves, which no other move may take for its own.
        self.replacements: LRUCache[str, None] = LRUCache(_RECENT)

    def workload_of(self, pod: Resident) -> str:
        controller = self.view.controller_of(pod)
        return controller.workload if controller else pod.controller

    def pod_of_move(self, uid: str) -> Resident | None:
        return self.view.pods.items.get(uid) or self.departed.get(uid)

    def migrates(self, pod: Resident) -> bool:
        """Whether KubeVirt answers its eviction with a migration, during which both pods run."""
        controller = self.view.controller_of(pod)
        return controller is not None and controller.fate is Fate.MIGRATED

    def replacement_for(self, pod: Resident) -> Applicant:
        """The pod's replacement as filter will see it, except that it may displace no one's hold."""
        metadata = Metadata(labels=pod.labels, annotations=pod.annotations)
        model = Pod(metadata, PodSpec(tolerations=pod.rules.nodes.tolerations))
        applicant = applicant_from(model, self.book.ledger, self.book)
        applicant.pod = structs.replace(self.book.pods.items[pod.uid], uid="", priority=_LOWEST_PRIORITY)
        applicant.size = self.book.size_of(applicant.pod.footprint, pod.namespace)
        return applicant

    def room_of(self, pod: Resident) -> list[Hold | HostPod]:
        room = self.book.twin(pod.uid, pod.node) or self.book.holds.get(pod.uid)
        return [room] if room else []
