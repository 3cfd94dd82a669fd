import pytest


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_pycollect_makeitem():
    """The daemon runs on trio, so take its tests back from pytest-asyncio, which claims all."""
    items = yield
    for item in items if isinstance(items, list) else ():
        item.__class__ = pytest.Function
        item.own_markers = [each for each in item.own_markers if each.name != "asyncio"]
    return items
