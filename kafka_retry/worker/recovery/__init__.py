"""What one owner of a partition tells the next, in the commit's metadata. No I/O and no clock."""
