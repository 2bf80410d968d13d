"""Clients, topics, and acknowledged writes."""
