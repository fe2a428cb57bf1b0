"""The `cron`, `every` and `at` triggers."""
