"""Events and runs: how they are stored, claimed, journalled, paid for and ended."""
