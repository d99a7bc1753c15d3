"""The models, and the edges that their layers run over."""
