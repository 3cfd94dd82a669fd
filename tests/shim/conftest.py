import pytest


@pytest.fixture
def mount():
    return "shim"
