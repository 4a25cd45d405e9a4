"""A formula's text, as terms and as expressions that give a value for each row."""
