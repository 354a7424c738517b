"""Find secrets in files, and encrypt copies that hold them."""
