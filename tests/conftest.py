"""Lets pytest select tests by `support.slow`. The tests themselves know nothing of pytest."""

import pytest


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects any.
def pytest_collection_modifyitems(items):
    for item in items:
        if getattr(item.cls, "is_slow", False) or getattr(item.function, "is_slow", False):
            item.add_marker(pytest.mark.slow)
