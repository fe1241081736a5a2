"""The kernel language: types, front end, IR and analyses. Internal; it knows no driver."""
