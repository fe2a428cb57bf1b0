"""Messages that commit with the change they report, and are delivered afterwards."""
