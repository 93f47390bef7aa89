apiVersion: v2
name: hostfit
description: A scheduler extender that keeps virtual clusters from overcommitting shared nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, vcluster, multi-tenancy]
