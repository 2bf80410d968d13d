"""A registered function: its options, its arguments, and one attempt of it."""
