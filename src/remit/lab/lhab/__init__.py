"""Tasks that span five conversations, with a restart between them."""
