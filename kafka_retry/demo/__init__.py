"""A flaky example service, and a guided run of it."""
