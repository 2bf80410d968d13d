"""Slow chores, on a thread of their own."""
