"""From result folders to merged files, tables and the report. Each part uses only those before it.

- `results` finds the runs in folders, reads their rows and merges them.
- `study` chooses runs, groups their seeds, measures them, and judges what may be compared.
- `tables` lays that out. `tables/named.py` registers every named table.
- `report` adds figures, and explains one round's decisions.
"""
