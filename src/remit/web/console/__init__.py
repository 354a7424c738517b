"""The owner's pages in a browser. They show what `api` returns, and pass on what the owner clicks."""
