"""The fields that decide a pod's size, packed into bytes: a cache key that can also be unpacked again."""

from typing import NewType

from msgspec import Struct, msgpack

from syncer.objects import Container, ContainerStatus, Pod, ResourceList, Resources

Footprint = NewType("Footprint", bytes)


class SizeFields(Struct, array_like=True, gc=False):
    containers: list[Container] | None
    init_containers: list[Container] | None
    pod_resources: Resources | None
    overhead: ResourceList
    statuses: list[ContainerStatus] | None
    init_statuses: list[ContainerStatus] | None
    pod_status_resources: Resources | None
    pod_allocated: ResourceList
    resize_infeasible: bool
    has_deadline: bool
    has_subdomain: bool
    priority_class: str


_pack = msgpack.Encoder().encode
unpack = msgpack.Decoder(SizeFields).decode


def footprint_of(pod: Pod) -> Footprint:
    spec, status = pod.spec, pod.status
    infeasible = False
    for condition in status.conditions or ():
        if condition.reason == "Infeasible" and condition.type == "PodResizePending":
            infeasible = True
    fields = SizeFields(
        spec.containers,
        spec.init_containers,
        spec.resources,
        spec.overhead,
        status.container_statuses,
        status.init_container_statuses,
        status.resources,
        status.allocated_resources,
        infeasible,
        spec.active_deadline_seconds is not None,
        bool(spec.subdomain),
        spec.priority_class_name,
    )
    return Footprint(_pack(fields))
