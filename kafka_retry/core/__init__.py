"""The rules of the system, with no I/O and no clock."""
