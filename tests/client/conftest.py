from tests.server.conftest import wire

__all__ = ["wire"]
