"""The cases of `scripts/test --gpu`. To add some, add a file named test_*.py; docs/testing.md says how."""
