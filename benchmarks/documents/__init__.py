"""How fast and how well documents are read. `docs/documents.md` has the figures."""
