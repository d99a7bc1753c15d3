"""Tables. `dialect`, `header` and `node_columns` guess; the other modules parse and join what those found."""
