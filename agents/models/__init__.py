"""Calls to language models: providers, prices and faults."""
