"""What tools keep in the database: logins, listings of MCP servers, and the files in results."""
