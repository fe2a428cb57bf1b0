"""Turns time, webhooks, files and finished runs into events. `base.py` says what a kind of trigger consists of."""
