"""Models that run on this machine: download, convert and serve them."""
