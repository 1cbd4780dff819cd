from tests.support.stores import site  # noqa: F401
