import pytest


@pytest.fixture
def database_url(cluster):
    return cluster.new_database()
