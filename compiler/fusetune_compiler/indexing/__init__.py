"""Which elements of an operand each element of a result reads."""
