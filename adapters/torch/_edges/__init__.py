"""The registry of known edges, which layers, capture and compiled code share, so that no tensor is sorted twice.

`contents` recognises what a tensor holds now. `index` keeps what follows from a vector of indices, and the graph
between two of them. `compiled` leads from a registered operator's tensors to those graphs. `memos` keeps anything else.
"""
