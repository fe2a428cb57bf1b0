"""What triggers store to keep their place."""
