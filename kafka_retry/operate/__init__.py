"""What an operator does, as a Python API under the commands."""
