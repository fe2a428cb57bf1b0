"""Notes, knowledge and skills, behind one retrieval path."""
