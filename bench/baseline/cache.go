package main

import (
	"slices"
	"sync"
)

// As in kube-scheduler, the common resources are fields, so that most checks need no map.
type resources struct {
	cpu, memory, pods quantity
	other             map[string]quantity
}

func resourcesOf(list map[string]quantity) resources {
	r := resources{cpu: list["cpu"], memory: list["memory"], pods: list["pods"], other: list}
	delete(list, "cpu")
	delete(list, "memory")
	delete(list, "pods")
	return r
}

type demand struct {
	resources
	node        string
	ports       []port
	tolerations []toleration
}

func (p *pod) demand() *demand {
	want := &demand{node: p.Spec.NodeName, tolerations: p.Spec.Tolerations}
	total := map[string]quantity{"pods": 1000}
	for _, c := range p.Spec.Containers {
		for name, amount := range c.Resources.Requests {
			total[name] += amount
		}
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				want.ports = append(want.ports, port)
			}
		}
	}
	for _, c := range p.Spec.InitContainers {
		for name, amount := range c.Resources.Requests {
			total[name] = max(total[name], amount)
		}
	}
	want.resources = resourcesOf(total)
	return want
}

type nodeState struct {
	offered, used resources
	cordoned      bool
	taints        []taint
	ports         map[port]int
}

func (n *nodeState) refusal(want *demand) string {
	switch {
	case n.cordoned:
		return "Node is cordoned on host"
	case n.used.pods+want.pods > n.offered.pods:
		return "Too many pods on host"
	case n.used.cpu+want.cpu > n.offered.cpu:
		return "Insufficient cpu on host"
	case n.used.memory+want.memory > n.offered.memory:
		return "Insufficient memory on host"
	}
	if len(want.other) > 0 {
		for name, amount := range want.other {
			if n.used.other[name]+amount > n.offered.other[name] {
				return "Insufficient " + name + " on host"
			}
		}
	}
	for _, port := range want.ports {
		if n.ports[port] > 0 {
			return "Host port is taken"
		}
	}
	for _, t := range n.taints {
		covered := func(by toleration) bool { return by.covers(t) }
		if t.Effect != "PreferNoSchedule" && !slices.ContainsFunc(want.tolerations, covered) {
			return "Untolerated taint on host"
		}
	}
	return ""
}

func (n *nodeState) score(want *demand) int64 {
	cpu := max(0, n.offered.cpu-n.used.cpu-want.cpu) * 100 / max(1, n.offered.cpu)
	memory := max(0, n.offered.memory-n.used.memory-want.memory) * 100 / max(1, n.offered.memory)
	return int64(cpu+memory) / 20
}

func (n *nodeState) count(d *demand, sign quantity) {
	n.used.cpu += sign * d.cpu
	n.used.memory += sign * d.memory
	n.used.pods += sign * d.pods
	for name, amount := range d.other {
		n.used.other[name] += sign * amount
	}
	for _, port := range d.ports {
		n.ports[port] += int(sign)
	}
}

type cache struct {
	sync.RWMutex
	nodes map[string]*nodeState
	pods  map[string]*demand
}

func (c *cache) node(name string) *nodeState {
	if c.nodes[name] == nil {
		c.nodes[name] = &nodeState{used: resources{other: map[string]quantity{}}, ports: map[port]int{}}
	}
	return c.nodes[name]
}

func (c *cache) applyNode(n *node, deleted bool) {
	c.Lock()
	defer c.Unlock()
	state := c.node(n.Metadata.Name)
	state.offered, state.cordoned, state.taints = resources{}, n.Spec.Unschedulable, n.Spec.Taints
	if !deleted {
		state.offered = resourcesOf(n.Status.Allocatable)
	}
}

func (c *cache) applyPod(p *pod, deleted bool) {
	now := p.demand()
	c.Lock()
	defer c.Unlock()
	if before := c.pods[p.Metadata.UID]; before != nil {
		c.node(before.node).count(before, -1)
		delete(c.pods, p.Metadata.UID)
	}
	if !deleted && now.node != "" && p.Status.Phase != "Succeeded" && p.Status.Phase != "Failed" {
		c.node(now.node).count(now, 1)
		c.pods[p.Metadata.UID] = now
	}
}
