"""From a grid file to validated runs with ids. Importing this package alone does not load torch."""
