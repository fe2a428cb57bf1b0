"""Telling the owner: what is announced in the outbox leaves from here."""
