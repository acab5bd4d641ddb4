"""`mxops.hybridize`. docs/architecture.md describes its parts."""
