"""A reader for each kind of graph file. `recognise` picks one."""
