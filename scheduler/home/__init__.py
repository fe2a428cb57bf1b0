"""Reading a home's files into the configuration of each part."""
