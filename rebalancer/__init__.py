"""Moves a pod when a better place is held for it."""
