"""Running attempts, on threads and on an event loop."""
