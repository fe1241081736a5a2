"""What every algorithm builds on: operands, operators, collectives and tuning policies."""
