"""What the compiled extensions of PyG provide, and `install`, which puts gnnops in their place."""
