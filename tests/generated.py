"""Hypothesis strategies for small clusters in which everything collides."""

from hypothesis import strategies as st

from hostfit.sandbox import node, taint

NODE_NAMES = [f"n{index}" for index in range(5)]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]

node_names = st.sampled_from(NODE_NAMES)
taints = st.builds(taint, st.sampled_from("xy"), st.sampled_from(EFFECTS), st.sampled_from(["", "v"]))
nodes = st.builds(
    node,
    node_names,
    cpu=st.sampled_from(["1", "2", "3500m"]),
    pods=st.integers(1, 4),
    gpus=st.integers(0, 2),
    unschedulable=st.sampled_from([False, False, True]),
    taints=st.lists(taints, max_size=2),
)
ports = st.fixed_dictionaries(
    {
        "hostPort": st.sampled_from([80, 81]),
        "hostIP": st.sampled_from(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]),
        "protocol": st.sampled_from(["TCP", "UDP"]),
    }
)
requests = st.fixed_dictionaries(
    {},
    optional={"cpu": st.sampled_from(["0", "500m", "1", "2"]), "nvidia.com/gpu": st.sampled_from(["1", "2"])},
)
containers = st.builds(
    lambda asks, listens: {"name": "app", "resources": {"requests": asks}, "ports": listens},
    requests,
    st.lists(ports, max_size=1),
)
tolerations = st.fixed_dictionaries(
    {
        "key": st.sampled_from(["x", "y", "node.kubernetes.io/unschedulable"]),
        "operator": st.sampled_from(["Exists", "Equal"]),
        "effect": st.sampled_from(["", *EFFECTS]),
    }
)
# Keywords for the `pod` builder.
pod_options = st.fixed_dictionaries(
    {
        "containers": st.lists(containers, min_size=1, max_size=2),
        "tolerations": st.lists(tolerations, max_size=2),
    }
)
host_pod_options = st.builds(
    lambda options, where, phase: options | {"node": where, "status": {"phase": phase}},
    pod_options,
    st.sampled_from(["", *NODE_NAMES]),
    st.sampled_from(["Pending", "Running", "Running", "Succeeded"]),
)
pod_names = st.sampled_from([f"p{index}" for index in range(8)])
host_events = st.lists(
    st.one_of(
        st.tuples(st.just("node"), nodes),
        st.tuples(st.just("node gone"), node_names),
        st.tuples(st.just("pod"), st.tuples(pod_names, host_pod_options)),
        st.tuples(st.just("pod gone"), pod_names),
        st.tuples(st.just("relist"), st.dictionaries(pod_names, host_pod_options, max_size=4)),
    ),
    min_size=5,
    max_size=25,
)
