"""The protocols and values that travel between the other packages."""
