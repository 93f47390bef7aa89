package main

import (
	"math"
	"strconv"
	"strings"
)

// Only the fields that a verdict needs are decoded.

type object struct {
	Metadata struct{ Name, UID, ResourceVersion string }
}

func (o object) version() string { return o.Metadata.ResourceVersion }

type taint struct{ Key, Value, Effect string }

type toleration struct{ Key, Operator, Value, Effect string }

type port struct {
	HostPort int
	Protocol string
}

type container struct {
	Resources struct{ Requests map[string]quantity }
	Ports     []port
}

type pod struct {
	object
	Spec struct {
		NodeName       string
		Containers     []container
		InitContainers []container
		Tolerations    []toleration
	}
	Status struct{ Phase string }
}

type node struct {
	object
	Spec struct {
		Unschedulable bool
		Taints        []taint
	}
	Status struct{ Allocatable map[string]quantity }
}

// A quantity is in thousandths of its unit.
type quantity int64

var suffixes = map[string]float64{
	"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12,
	"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40,
}

func (q *quantity) UnmarshalText(raw []byte) error {
	text := string(raw)
	digits := strings.TrimRight(text, "mkKMGTi")
	value, err := strconv.ParseFloat(digits, 64)
	*q = quantity(math.Round(value * suffixes[text[len(digits):]] * 1000))
	return err
}

func (t toleration) covers(other taint) bool {
	return (t.Effect == "" || t.Effect == other.Effect) &&
		(t.Key == "" || t.Key == other.Key) &&
		(t.Operator == "Exists" || t.Value == other.Value)
}
