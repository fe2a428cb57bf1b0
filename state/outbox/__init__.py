"""The transactional outbox: a message is stored together with the change that it reports, and delivered afterwards."""
