"""The richer facts that only the rebalancer needs. None of these watches runs while it is off."""
