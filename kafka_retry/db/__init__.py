"""History in a database: a projection of the history topic."""
