"""ATen graphs as plain data: their sites, regions, input values and reference results."""
