"""Tables. `layout`, `header`, `edge_columns` and `node_columns` guess; the other modules parse and join."""
