"""`gnnops bench`.

`plans` and `targets` list cases. `works` turns each into contenders, gnnops and its `peers`, on the same `inputs`.
`timing` runs them, and `report` and `chart` show the rows that come back.
"""
