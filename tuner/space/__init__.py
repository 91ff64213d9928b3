"""Search spaces, and the variants in them."""
