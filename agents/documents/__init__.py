"""The one reader of files: it turns a document into text and pictures for a model. Start at `reader.py`."""
