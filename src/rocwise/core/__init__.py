"""The data types, configuration, errors and executors that every other package uses."""
