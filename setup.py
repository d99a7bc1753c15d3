"""Finds the packages. `adapters/` and `kernels_cu/` install inside `gnnops`; setup.cfg has all other settings."""

from setuptools import find_packages, setup

outside = find_packages(include=["adapters*", "kernels_cu*"])
inside = find_packages(include=["gnnops*"])
setup(packages=sorted({*inside, *(f"gnnops.{name}" for name in outside)}))
