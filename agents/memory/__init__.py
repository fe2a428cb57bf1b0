"""An agent's memory: notes, knowledge folders and skills, which are all searched through one `Retriever`."""
