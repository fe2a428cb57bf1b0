"""Notes, state and documents, and the search over them."""
