"""Reads and checks the files of a home: wakeful.toml, .env, the agents and their Python tools."""
