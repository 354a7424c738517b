"""Puts a test's workspace on PostgreSQL, whatever the test writes in its settings."""

import os

if os.environ.get("REMIT_TEST_DATABASE"):
    from remit.store.journal import backends

    def address(state, usual=backends.address):
        return os.environ["REMIT_TEST_DATABASE"] if str(state.parent) == os.environ["REMIT_TEST_ROOT"] else usual(state)

    backends.address = address
