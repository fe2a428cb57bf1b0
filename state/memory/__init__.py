"""The storage of notes, thread state and indexed documents, and the full-text search over them."""
