"""`Array`: its layout, element types, transfers and printing, and other libraries' tensors."""
