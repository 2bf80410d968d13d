"""The worker's consumer and producer."""
