"""From result folders to merged files, tables and the report."""
