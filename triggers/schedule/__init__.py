"""The `cron`, `every` and `at` triggers. A tick is a time at which a schedule fires."""
