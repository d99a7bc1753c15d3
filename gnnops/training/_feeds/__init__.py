"""How examples reach a model. A feed is all that the loop knows of the data."""
