"""The compiler. It turns expressions of one edge into kernels and library calls, whichever front end built them."""
