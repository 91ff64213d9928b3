"""Ray workers that build, check and time anything that meets the candidate protocol."""
