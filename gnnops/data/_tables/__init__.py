"""Tables, read by columns: their layout, the role of each column, and the join of features and labels to a graph."""
