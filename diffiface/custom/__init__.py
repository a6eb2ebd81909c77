"""Steps that are not recorded, because they have a derivative of their own."""
