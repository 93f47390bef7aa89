"""Talks to API servers, turns their objects into small facts and keeps the ledger."""
