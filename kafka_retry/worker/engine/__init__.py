"""What becomes of each task. Nothing here does I/O or reads a clock."""
