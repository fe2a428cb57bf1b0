"""Running commands, and confining those that an agent chooses."""
