"""The converters, one for each kind of file. They and their libraries are imported only in a worker process."""
