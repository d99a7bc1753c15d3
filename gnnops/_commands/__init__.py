"""The commands of the command line. Each module has `add_arguments`, `run` and `describe`."""
