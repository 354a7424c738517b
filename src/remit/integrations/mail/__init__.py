"""The owner's mail: read over IMAP, drafted as files, sent over SMTP."""
