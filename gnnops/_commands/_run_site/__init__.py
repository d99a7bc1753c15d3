"""The folder that `gnnops run` puts on the path, for its `sitecustomize`."""
