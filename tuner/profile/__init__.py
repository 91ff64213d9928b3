"""Where a step's time goes, and how far each site is from what the device could do."""
