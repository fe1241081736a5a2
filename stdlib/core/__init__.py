"""What every algorithm builds on: operands, lazy views, outputs, operators, argument checks and policies."""
