"""Turns a config, as plain data, into objects and runs them."""
