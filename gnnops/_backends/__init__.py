"""Back ends compile an operator's passes and launch them on plain addresses. `selection` picks one."""
