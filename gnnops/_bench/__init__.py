"""`gnnops bench`.

`plans` and `targets` list cases. `supervisor` hands them to a `worker` process, which turns each into
contenders (`operators`, `preparation`, `training`) and runs those through `measure` on a device (`host`,
`gpu`). `report` and `chart` show the rows that come back.
"""
