"""The owner's pages in a browser. They draw what the API returns and pass on what is clicked, and decide nothing."""
