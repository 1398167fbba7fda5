import pytest


@pytest.fixture(autouse=True)
def forgets_the_kernels_of_the_files(only_built_in_families):
    """The stored cache names a user's kernel."""
