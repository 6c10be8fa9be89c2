"""Readers and writers of users' files. Importing this loads no torch."""
