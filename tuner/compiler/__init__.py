"""The only importer of private torch and Triton names. Version differences end here."""
