"""Hand runs to the workers of a cluster, and follow them."""
