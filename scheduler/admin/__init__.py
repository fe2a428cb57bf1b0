"""What the owner can change, through the commands, the API and the page alike."""
