"""The daemon and all that the owner touches: the home, commands, the API and the page."""
