"""Providers and the embedded model. Provider libraries take a second to import, so they load on first use."""
