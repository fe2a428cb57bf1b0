"""The database itself: connections, the one writer, signals between processes, backups and retention."""
