"""What compilers, modes and `torch.func` see: registered operators, and graphs held as tensors."""
