"""Events as Arrow tables: their columns, their typed values, and their upgrades."""
