"""Tables, migrations, the clock, and one named transaction for each change."""
