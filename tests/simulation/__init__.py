"""Whole deployments in memory, under seeded faults. `scripts/simulate` runs them at length."""
