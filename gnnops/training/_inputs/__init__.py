"""From a data set to a model's inputs: splits, encoded columns, and the checks of data against a run's record."""
