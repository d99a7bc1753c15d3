"""Arrays as the core sees them: element types, array libraries, streams, and the arrays that a graph owns."""
