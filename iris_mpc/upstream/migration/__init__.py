"""`iris-mpc migrate`: the command reads the table, and its party adopts the rows together with the other two."""
