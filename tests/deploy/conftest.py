from tests.fixtures.commands import working_directory  # noqa: F401
