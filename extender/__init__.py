"""Answers kube-schedulers from the ledger: fit, rank, preempt, bind and wake."""
