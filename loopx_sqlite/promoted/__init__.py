"""Running one operation on a Goal's store, and settling it from its receipt."""
