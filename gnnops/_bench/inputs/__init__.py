"""The graphs and arrays that all contenders share, and the float64 answers."""
