"""Other ways to compute an operator. `registry.registered()` loads the built-in ones."""
