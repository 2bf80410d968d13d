"""What happens in the caller's process: the decorator, nested calls, and submits."""
